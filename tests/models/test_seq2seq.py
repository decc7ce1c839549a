"""The autoregressive head: its losses, its shortcuts, and checkpoints that plain Transformers can use."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.objectives.base import Likelihood, Mixture
from hf_structured.tasks.generation.seq2seq import encoded as shortcuts
from tests import decoders
from tests.decoders import END, SOURCES, listed

KINDS = ["t5", "bart", "pegasus"]
GOLD = [(4, 5, 6, 7, END), (5, END), (6, 4, END)]
CANDIDATES = [
    [(4, 5, 6, END), (4, 5, 7, 7, 8, END), (4, 5, 6, END), (9, END)],
    [(END,), (4, 5, END), (4, 5, 6), (4, END)],
    [(4, 5, 6, END), (4, 5, 8, END), (5, 5, 8, END), (4, 5, 8, 9, END)],
]
RISK = Mixture(hs.MinimumRisk(search=hs.Beam(3)), 0.3)


@pytest.fixture(autouse=True)
def packing_at_any_width(monkeypatch):
    monkeypatch.setattr(shortcuts, "MIN_PACKED_WIDTH", 0)


def batch():
    return {**decoders.inputs(), "labels": decoders.padded(GOLD)}


def candidates():
    return decoders.padded([output for row in CANDIDATES for output in row]).unflatten(0, (3, 4))


def with_gradient(model, values):
    weights = torch.linspace(-1, 2, values.numel()).view_as(values)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad((weights * values).sum(), parameters, materialize_grads=True)
    return values, torch.cat([gradient.flatten() for gradient in gradients])


def assert_same(first, second):
    # T5 takes its layer norms' variance in float32, whatever the model's type.
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-5)


def rows_seen(layer):
    """A list that gains the number of positions in each input of `layer`."""
    counts = []
    layer.register_forward_hook(lambda _, args, __: counts.append(args[0].shape[:-1].numel()))
    return counts


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_is_the_stock_loss(kind):
    model, given = decoders.model(kind), batch()
    stock = model.stock_class.forward(model, **given).loss
    assert model(**given).loss == stock
    assert_same(with_gradient(model, model(**given, objective=Likelihood()).loss), with_gradient(model, stock))


def test_positions_without_a_label_are_still_read_by_later_ones():
    model, given = decoders.model("bart"), batch()
    given["labels"][0, 1] = -100
    assert_same(model(**given, objective=Likelihood()).loss, model.stock_class.forward(model, **given).loss)


def test_a_global_model_has_one_likelihood_with_or_without_an_objective():
    model = decoders.model("t5", "global")
    logits = [decoders.step_scores(model, source, [gold])[0] for source, gold in zip(SOURCES, GOLD, strict=True)]
    logits, tokens = torch.cat(logits), torch.tensor(sum(GOLD, ()))
    expected = torch.nn.functional.cross_entropy(logits, tokens) + 0.1 * logits.logsumexp(1).square().mean()
    assert_same(model(**batch()).loss, expected)
    assert_same(model(**batch(), objective=Likelihood()).loss, expected)


@pytest.mark.parametrize(
    ("kind", "attention"), [*((kind, "sdpa") for kind in shortcuts.FAMILIES), ("t5", "eager"), ("bart", "eager")]
)
def test_rescoring_and_search_agree_with_the_stock_forward(kind, attention):
    model = decoders.model(kind, attn_implementation=attention)
    assert shortcuts.has_shortcuts(model)
    space = decoders.space(model, [6, 3, 5])
    expected = torch.stack([decoders.scores(model, *row) for row in zip(SOURCES, CANDIDATES, strict=True)])
    assert_same(with_gradient(model, space.score(candidates())), with_gradient(model, expected))
    for source, outputs, scores in zip(SOURCES, *space.beam(3, decoders.padded(GOLD)), strict=True):
        assert_same(scores, decoders.scores(model, source, listed(outputs)))


def test_a_model_outside_the_known_families_gets_the_same_results(monkeypatch):
    model = decoders.model("t5")
    fast = with_gradient(model, model(**batch(), objective=RISK).losses)
    monkeypatch.setattr(shortcuts, "FAMILIES", ())
    assert_same(with_gradient(model, model(**batch(), objective=RISK).losses), fast)


def test_shared_prefixes_padding_and_sources_are_computed_once():
    model = decoders.model("bart")
    space, layer = decoders.space(model, [6, 6, 6]), model.get_decoder().layers[1]
    space.score(decoders.padded(GOLD))
    inner, keys, output = (rows_seen(part) for part in (layer.fc1, layer.encoder_attn.k_proj, model.lm_head))
    space.score(candidates())
    prefixes = {(row, text[:t]) for row in range(3) for text in CANDIDATES[row] for t in range(len(text))}
    assert inner == [len(prefixes)]
    assert keys == [sum(map(len, SOURCES))]
    assert sum(output[1:]) == len(prefixes)  # the first call is the one position let through


def test_no_more_than_one_candidates_logits_are_kept_for_the_backward_pass():
    model, k, saved = decoders.model("t5", vocab_size=101), 8, []
    outputs = torch.randint(2, 101, (3, k, 6), generator=torch.Generator().manual_seed(0))
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda x: x):
        decoders.space(model, [6, 6, 6]).score(outputs)
    logits = [tensor for tensor in saved if tensor.dim() == 2 and tensor.shape[1] == 101 and len(tensor) != 32]
    assert 0 < sum(map(len, logits)) <= 3 * 6


def test_under_dropout_equal_candidates_get_their_own_noise():
    model = decoders.model("bart", dropout=0.3).train()
    scores = decoders.space(model, [6, 6, 6]).score(candidates())
    assert CANDIDATES[0][0] == CANDIDATES[0][2] and scores[0, 0] != scores[0, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_search_has_no_dropout_and_leaves_the_model_as_it_was(kind):
    model = decoders.model(kind, **{"dropout_rate" if kind == "t5" else "dropout": 0.5})
    space, gold = decoders.space(model, [6, 6, 6]), decoders.padded(GOLD)
    expected, samples = space.beam(3, gold), space.sample(5)
    model.train().get_encoder().eval()
    modes = [module.training for module in model.modules()]
    space.context.generator.manual_seed(0)
    assert_same((space.beam(3, gold), space.sample(5)), (expected, samples))
    with pytest.raises(ZeroDivisionError):
        space.beam(3, gold, costs=lambda *_: 1 / 0)
    assert [module.training for module in model.modules()] == modes
    assert not any(module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_activation_checkpointing_changes_no_gradient(kind):
    model = decoders.model(kind).train()
    expected = with_gradient(model, model(**batch(), objective=RISK).losses)
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    assert_same(with_gradient(model, model(**batch(), objective=RISK).losses), expected)


def test_lora_layers_take_part_in_search_and_rescoring():
    peft = pytest.importorskip("peft")
    model = decoders.model("t5", tie_word_embeddings=False)
    before = model.decode(**decoders.inputs(), max_new_tokens=5)
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["q", "v", "wi", "wo"], init_lora_weights=False))
    assert listed(model.decode(**decoders.inputs(), max_new_tokens=5)) != listed(before)
    space = decoders.space(model, [5, 5, 5])
    outputs, scores = space.beam(3, decoders.padded(GOLD))
    expected = torch.stack([decoders.scores(model, s, listed(o)) for s, o in zip(SOURCES, outputs, strict=True)])
    assert_same(scores, expected)
    assert_same(with_gradient(model, space.score(outputs)), with_gradient(model, expected))


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_scores_stay_float32_under_autocast(kind):
    model = decoders.model(kind).float()
    expected = decoders.space(model, [6, 6, 6]).score(candidates())
    with torch.autocast("cpu", torch.bfloat16):
        scores = decoders.space(model, [6, 6, 6]).score(candidates())
        losses = model(**batch(), objective=RISK).losses
    torch.testing.assert_close(scores, expected, rtol=0.05, atol=0.1)
    assert losses.dtype == torch.float32 and with_gradient(model, losses)[1].isfinite().all()


def test_threads_can_decode_with_one_model():
    model = decoders.model("bart")

    def decode(k):
        return listed(model.decode(**decoders.inputs(), num_beams=k, max_new_tokens=6))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decode, [2, 3, 5] * 3)) == [decode(2), decode(3), decode(5)] * 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("forced", [None, 7])
def test_plain_transformers_generates_what_we_decode(kind, forced, tmp_path):
    model = decoders.model(kind)
    model.generation_config.forced_bos_token_id = forced
    model(**batch(), objective=hs.Hinge()).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    model.save_pretrained(tmp_path)
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, dtype=torch.float64)
    assert type(stock) is model.stock_class
    generated = stock.generate(**decoders.inputs(), num_beams=4, max_new_tokens=6)[:, 1:].tolist()
    expected = [tuple(row[: row.index(END) + 1] if END in row else row) for row in generated]
    reloaded = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path, dtype=torch.float64)
    for ours in (model, reloaded):
        assert listed(ours.decode(**decoders.inputs(), max_new_tokens=6)) == expected


def test_a_used_model_can_be_pickled():
    model = decoders.model("t5", "global")
    expected = model(**batch(), objective=RISK).losses
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is type(model)
    assert copy(**batch(), objective=RISK).losses.equal(expected)


@pytest.mark.parametrize("container", [tuple, lambda parts: transformers.modeling_outputs.BaseModelOutput(*parts)])
def test_given_encoder_outputs_are_used(container):
    model, given = decoders.model("t5"), batch()
    expected = model(**given, objective=RISK).losses
    states = model.get_encoder()(given.pop("input_ids"), given["attention_mask"])[0]
    assert_same(model(**given, encoder_outputs=container([states]), objective=RISK).losses, expected)


def test_an_empty_target_has_no_loss():
    model, given = decoders.model("t5"), batch()
    expected = model(**given, objective=RISK).losses
    given["labels"][1] = -100
    assert_same(model(**given, objective=RISK).losses, expected * torch.tensor([1, 0, 1]))
    given["labels"][:] = -100
    loss, gradient = with_gradient(model, model(**given, objective=RISK).loss)
    assert loss == 0 and not gradient.any()


def test_what_a_search_cannot_honour_is_refused():
    with pytest.raises(ValueError, match="decoder_start_token_id=1"):
        decoders.model("mbart")(**batch(), objective=Likelihood())
    model = decoders.model("mbart", decoder_start_token_id=END)
    assert_same(model(**batch(), objective=Likelihood()).loss, model(**batch()).loss)
    with pytest.raises(ValueError, match="prefix tuning"):
        model(**batch(), past_key_values=transformers.DynamicCache(), objective=Likelihood())


def test_a_backbone_that_cannot_be_rescored_is_refused():
    sizes = {"d_model": 8, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_position_embeddings": 16}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "src_vocab_size": 14, "tgt_vocab_size": 14}
    model = hs.AutoStructuredModelForSeq2SeqLM.from_config(transformers.FSMTConfig(**sizes))
    with pytest.raises(ValueError, match="cannot train a fsmt model"):
        model(**batch(), objective=Likelihood())


@pytest.mark.parametrize("kind", ["t5gemma", "encoder-decoder"])
def test_other_architectures_rescore_what_they_search(kind):
    sizes = {"vocab_size": 14, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "initializer_range": 0.5, "pad_token_id": 0, "eos_token_id": END}
    if kind == "t5gemma":  # caps its logits, and has a sliding window
        sizes |= {"num_key_value_heads": 1, "head_dim": 8, "sliding_window": 3, "final_logit_softcapping": 2.0}
        config = transformers.T5GemmaConfig(encoder=dict(sizes), decoder=dict(sizes), vocab_size=14)
    else:
        halves = transformers.BertConfig(**sizes), transformers.BertConfig(**sizes)
        config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(*halves)
    config.decoder_start_token_id = 2
    torch.manual_seed(0)
    model = hs.AutoStructuredModelForSeq2SeqLM.from_config(config).eval()
    space = decoders.space(model, [6, 3, 5])
    outputs, scores = space.beam(3, decoders.padded(GOLD))
    assert_same(space.score(outputs), scores)
    assert space.backbone.hidden(outputs).shape[1] == 16  # states, not logits for every candidate
