"""A GPU gives the CPU's answers, which the other tests hold to their oracles."""

import copy

import pytest
import torch
from accelerate.utils import send_to_device
from torch.testing import assert_close

import hf_structured as hs
from hf_structured.objectives.presets import resolve
from hf_structured.spaces.context import Context
from hf_structured.tasks import collator_for
from tests import lookup, tiny
from tests.runs import trained
from tests.training.test_matrix import HEADS, MATRIX

pytestmark = pytest.mark.gpu


def loss_and_gradients(model, batch, objective):
    batch = send_to_device(dict(batch), model.device)
    draws = torch.Generator().manual_seed(0)
    context = Context(tokenizer=tiny.tokenizer(), references=batch.pop("references", None), generator=draws)
    output = model(**batch, objective=objective, context=context)
    output.loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return send_to_device([output.losses, gradients, context.statistics], "cpu")


@pytest.mark.parametrize(("head", "name", "settings"), MATRIX)
def test_every_objective(head, name, settings):
    make, rows = HEADS[head]
    model = make().double()  # so that rounding decides no search
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)  # nor ties between weights that start at zero
    batch, objective = collator_for(model, tiny.tokenizer())(rows(6)), resolve(name, settings, model.traits)[0]
    found = loss_and_gradients(copy.deepcopy(model).to("cuda"), batch, objective)
    assert_close(found, loss_and_gradients(model, batch, objective), rtol=1e-4, atol=1e-5)


def assert_same_outputs(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same_outputs(*pair)
    else:
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("tagger", {}),
        ("tagger", {"top_k": 5}),
        ("decoder", {"num_beams": 3, "max_new_tokens": 6}),
        ("lattice", {}),
        ("classifier", {}),
    ],
)
def test_pipelines(head, options, tmp_path):
    model = HEADS[head][0]()
    folder, texts = lookup.saved(model, tmp_path), ["a bob lee", "oslo city c d ann"]
    texts += ["rome b bob lee c " * 40] * (head == "tagger")  # several windows
    on_gpu, on_cpu = (hs.pipeline(model.task, folder, device=device, **options) for device in (None, "cpu"))
    assert on_gpu.model.device.type == "cuda"
    assert_same_outputs(on_gpu(texts, batch_size=2), on_cpu(texts, batch_size=2))


@pytest.mark.parametrize("kind", ["t5", "bart", "pegasus"])
def test_beam_search_with_bf16_weights_finds_the_learnt_targets(kind, tmp_path):
    settings = {"rows": 64, "max_steps": 60, "learning_rate": 1e-2, "per_device_train_batch_size": 16}
    model = trained(tmp_path, "decoder", tiny.seq2seq(kind), **settings).model.to("cuda", torch.bfloat16)
    found = hs.pipeline("seq2seq", model, tiny.tokenizer())(["b", "c city city"])
    assert [row["generated_text"] for row in found] == ["bob lee", "oslo city rome"]
