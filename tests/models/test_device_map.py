"""A model spread by `device_map` gives what a whole one gives.

Weights on disk are real. Two devices are imitated on the CPU: a tensor is marked with its device, and an operation on
tensors of two devices fails, as it would on GPUs. Nothing here runs a GPU's kernels or copies.
"""

import itertools

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import hf_structured as hs
from hf_structured.tasks import collator_for, task_of
from tests import tiny
from tests.hub.common import scrambled

HEADS = tiny.HEADS | {"causal": (tiny.causal, tiny.prompt_rows)}
FIRST, SECOND = torch.device("cpu", 1), torch.device("cpu", 2)


def is_imitated(leaf):
    return isinstance(leaf, str | torch.device) and str(leaf).startswith("cpu:")


class TwoDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        leaves = tree_leaves([args, kwargs])
        places = [leaf.place for leaf in leaves if torch.is_tensor(leaf) and hasattr(leaf, "place")]
        if function == torch.Tensor.device.__get__ and places:
            return places[0]
        asked = [torch.device(leaf) for leaf in leaves if is_imitated(leaf) and (name == "to" or "device" in kwargs)]
        if name in ("to", "type_as") and not asked and torch.is_tensor(args[-1]):
            asked = [args[-1].place] if hasattr(args[-1], "place") else []
        if len(set(places)) > 1 and not asked and name not in ("copy_", "expand_as", "view_as"):
            raise RuntimeError(f"{name} got tensors on two devices")
        if asked:
            args, kwargs = tree_map(lambda leaf: "cpu" if is_imitated(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        if asked and getattr(result, "place", asked[0]) != asked[0]:
            result = result.view_as(result)  # another tensor, so that the first keeps its mark
        for leaf in tree_leaves(result) if asked or places else ():
            if torch.is_tensor(leaf) and not hasattr(leaf, "place"):
                leaf.place = (asked or places)[0]
        return result


def saved(folder, head, **options):
    make, rows = HEADS[head]
    model = scrambled(make(**options))
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    batch = collator_for(model, tiny.tokenizer())(rows(3))
    return model, {key: value for key, value in batch.items() if torch.is_tensor(value)}


def spread(model, first, second):
    """The embeddings and what is tied to them on one device, and the rest on another. Our modules are not named."""
    embeddings = model.get_input_embeddings().weight
    places = {name: second for name, _ in model.named_buffers(recurse=False)}
    for name, module in model.named_modules():
        own = list(itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False)))
        if name and own and name.split(".")[0] not in model.own_modules:
            block = next((key for key, part in model.named_modules() if is_block(model, key, part, name)), name)
            is_early = any(weight is embeddings for weight in own) or "embeddings" in name
            places.setdefault(block, first if is_early else second)
    return dict(sorted(places.items(), key=lambda entry: entry[1] != first))


def is_block(model, key, part, inner):
    is_whole = type(part).__name__ in model._no_split_modules or key.endswith("embeddings")
    return is_whole and f"{inner}.".startswith(f"{key}.")


def outcomes(model, batch, objectives):
    limit = {"max_new_tokens": 4} if model.traits.text else {}
    with torch.no_grad():
        losses = [model(**batch, objective=objective).losses for objective in objectives]
    return losses, model.decode(**batch, **limit), model(**batch).loss


OBJECTIVES = [hs.Hinge(), hs.MinimumRisk(search=hs.Beam(2))]


@pytest.mark.parametrize("head", HEADS)
def test_with_weights_on_disk(tmp_path, head):
    model, batch = saved(tmp_path, head)
    device_map = spread(model, "cpu", "disk") | dict.fromkeys(model.own_modules, "disk")
    options = {"device_map": device_map, "offload_folder": tmp_path / "offload"}
    loaded = task_of(model).auto_class.from_pretrained(tmp_path, **options)
    assert any(weight.is_meta for weight in loaded.parameters())
    torch.testing.assert_close(outcomes(loaded, batch, OBJECTIVES), outcomes(model, batch, OBJECTIVES))
    task, tokenizer = task_of(model), tiny.tokenizer()
    texts = [hs.pipeline(task.name, each, tokenizer)("bob lee rome") for each in (loaded, model)]
    assert str(texts[0]) == str(texts[1])


OTHERS = [("decoder", {"kind": "bart"}), ("lattice", {"kind": "bart"}), ("tagger", {"kind": "roberta"})]
"""With these, the map puts our modules on the second device, as one that Accelerate works out does."""


@pytest.mark.parametrize(("head", "options"), [*((head, {}) for head in HEADS), *OTHERS])
def test_on_two_devices(tmp_path, head, options):
    model, batch = saved(tmp_path, head, **options)
    expected = outcomes(model, batch, OBJECTIVES)
    device_map = spread(model, "cpu:1", "cpu:2") | dict.fromkeys(model.own_modules if options else (), "cpu:2")
    with TwoDevices():
        loaded = task_of(model).auto_class.from_pretrained(tmp_path, device_map=device_map)
        assert {weight.device for weight in loaded.parameters()} >= {FIRST, SECOND}
        found = outcomes(loaded, {key: value.to(FIRST) for key, value in batch.items()}, OBJECTIVES)
    torch.testing.assert_close(found, expected)
    assert found[1].place == FIRST


def test_without_our_hooks_the_imitation_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_structured.models.sharding.send_to_device", lambda output, *_, **__: output)
    with pytest.raises(RuntimeError, match="two devices"):
        test_on_two_devices(tmp_path, "classifier", {})


@tiny.FAILS_ON_5_17
def test_a_map_that_accelerate_works_out(tmp_path):
    model, batch = saved(tmp_path, "tagger")
    options = {"device_map": "auto", "max_memory": {"cpu": 20_000}, "offload_folder": tmp_path / "offload"}
    loaded = hs.AutoStructuredModelForTokenClassification.from_pretrained(tmp_path, **options)
    assert set(loaded.hf_device_map.values()) == {"cpu", "disk"}
    assert loaded.decode(**batch).equal(model.decode(**batch))


def test_tied_weights_that_a_head_reads_cannot_be_on_disk(tmp_path):
    model, _ = saved(tmp_path, "lattice")
    with pytest.raises(ValueError, match="keep all of them in memory"):
        options = {"device_map": spread(model, "disk", "cpu"), "offload_folder": tmp_path / "offload"}
        hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path, **options)
