"""Each shortcut of a generator's step gives the loss and the gradient of the plain way."""

import pytest
import torch

import hf_structured as hs
from hf_structured.objectives.base import Likelihood, Mixture
from hf_structured.spaces import steps
from hf_structured.spaces.context import Context
from hf_structured.tasks.generation import hooks
from tests import decoders
from tests.decoders import END, SOURCES, listed, padded

GOLD = [(4, 5, 6, 7, END), (5, END), (6, 4, END)]


def batch(model):
    if model.config.is_encoder_decoder:
        return {**decoders.inputs(), "labels": padded(GOLD)}
    pairs = list(zip(SOURCES, GOLD, strict=True))
    labels = padded([[-100] * len(source) + list(gold) for source, gold in pairs])
    return {**decoders.inputs([[*source, *gold] for source, gold in pairs]), "labels": labels}


def gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


@pytest.mark.parametrize("kind", ["t5", "bart", "gpt2", "bloom"])
@pytest.mark.parametrize(
    "objective",
    [hs.Hinge(), hs.MinimumRisk(include_gold=True), hs.Hinge(search=hs.Beam(early_update=True)), hs.Reinforce()],
)
def test_the_gold_in_the_candidates_pass_scores_as_it_does_alone(kind, objective):
    model = decoders.model(kind)

    def losses(loss):
        context = Context(generator=torch.Generator().manual_seed(0))
        return model(**batch(model), objective=loss, context=context).losses

    def mixed(space, gold):
        return 0.7 * objective(space, gold) + 0.3 * Likelihood()(space, gold)

    together, apart = losses(Mixture(objective, 0.3)), losses(mixed)
    torch.testing.assert_close(together, apart, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(gradient(model, together.sum()), gradient(model, apart.sum()), atol=1e-4, rtol=1e-5)


def test_a_mixture_rescores_in_one_pass():
    model, with_gradient = decoders.model("t5"), []
    model.get_decoder().register_forward_hook(lambda *_: with_gradient.append(torch.is_grad_enabled()))
    model(**batch(model), objective=Mixture(hs.Hinge(), 0.3))
    assert sum(with_gradient) == 1


@pytest.mark.parametrize("kind", ["t5", "bart", "gpt2"])
@pytest.mark.parametrize("in_bf16", [False, True])
def test_tied_embeddings_get_the_stock_dense_gradient(kind, in_bf16):
    model, sparse = decoders.model(kind).float(), []
    table = model.get_decoder().get_input_embeddings()
    table.register_forward_hook(lambda layer, *_: sparse.append(layer.sparse))

    def run(**settings):
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = model(**batch(model), **settings).loss
        gradient(model, loss)
        return table.weight.grad

    ours = run(objective=Likelihood())
    assert all(sparse) and not table.sparse and not ours.is_sparse
    stock = run()
    assert (ours - stock).norm() < (0.03 if in_bf16 else 1e-5) * stock.norm()


def test_every_weight_learns_after_a_search_under_autocast():
    model = decoders.model("t5").float()

    def searched(space, gold):
        space.beam(3, gold)
        return space.likelihood(gold)

    found = []
    for objective in (searched, Likelihood()):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(**batch(model), objective=objective).loss
        found.append(gradient(model, loss))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("rows", [0, 7])
def test_logits_are_normalised_block_by_block(dtype, rows, monkeypatch):
    monkeypatch.setattr(steps, "_CACHED_LOGITS", 3 * 11)
    torch.manual_seed(0)
    logits, targets = (5 * torch.randn(rows, 11)).to(dtype).requires_grad_(), torch.randint(11, (rows, 2))
    wide = logits.to(torch.promote_types(dtype, torch.float32))
    found, expected = steps.PickAndNormalize.apply(logits, targets), (wide.gather(1, targets), wide.logsumexp(1))
    torch.testing.assert_close(found, expected)
    weights = [torch.randn_like(part) for part in expected]
    torch.testing.assert_close(*(torch.autograd.grad(parts, logits, weights) for parts in (found, expected)))


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_a_search_casts_frozen_weights_once_and_finds_the_same(kind, monkeypatch):
    model = decoders.model(kind).float().requires_grad_(False)

    def search():
        with torch.autocast("cpu", torch.bfloat16), torch.profiler.profile(record_shapes=True) as profile:
            found = decoders.space(model, [6, 6, 6]).beam(3, padded(GOLD))
        shape = list(model.lm_head.weight.shape)
        return found, sum(
            event.name == "aten::_to_copy" and event.input_shapes[0] == shape for event in profile.events()
        )

    expected, casts = search()
    monkeypatch.setattr(hooks, "MIN_WEIGHTS", 0)
    found, fewer = search()
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert fewer <= 3 < casts  # at most two in reading the input, and one for all the later steps


@pytest.mark.skipif(not hooks.has_small_matmuls(torch.device("cpu")), reason="needs oneDNN")
@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_onednn_changes_no_score_of_an_encoder_decoder(kind, monkeypatch):
    monkeypatch.setattr(hooks, "MIN_WEIGHTS", 0)
    model, calls, kernel = decoders.model(kind).float(), [], torch.ops.mkldnn._linear_pointwise
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda *args: calls.append(1) or kernel(*args))
    outputs, scores = decoders.space(model, [4, 4, 4]).beam(3, padded(GOLD))
    expected = torch.stack([decoders.scores(model, *row) for row in zip(SOURCES, map(listed, outputs), strict=True)])
    assert calls
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_compiled_model_gets_the_same_gradient():
    model = decoders.model("gpt2").float()
    expected = gradient(model, model(**batch(model), objective=Likelihood()).loss)
    compiled = torch.compile(model, backend="aot_eager")
    torch.testing.assert_close(gradient(model, compiled(**batch(model), objective=Likelihood()).loss), expected)
