"""A step after the switch uses only operators that Apple's MPS has, by torch's own table of its kernels."""

from contextlib import nullcontext
from functools import cache
from importlib.resources import files

import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

from hf_structured.objectives.presets import resolve
from hf_structured.spaces.chain.kernels import dispatch
from hf_structured.spaces.context import Context
from hf_structured.spaces.outputs import distinct
from hf_structured.tasks import collator_for
from tests import tiny
from tests.training.test_matrix import HEADS, MATRIX

NOT_FOR_INT64 = ("scatter_reduce", "index_reduce")  # listed for MPS, but some of their reductions refuse that type


@cache
def lacking_on_mps():
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_bytes()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def has_kernel(entry):
        keys = " ".join(entry.get("dispatch", ()))
        if "MPS" in keys.replace(",", " ").split() or "Composite" in keys:
            return True
        if "structured_delegate" in entry:
            return has_kernel(entries[entry["structured_delegate"]])
        return not keys and "ufunc_inner_loop" not in entry

    return {name for name, entry in entries.items() if not has_kernel(entry) and "_for_cpu" not in name}


class Audit(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.refused = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.name().removeprefix("aten::")
        if name in lacking_on_mps() or (name.startswith(NOT_FOR_INT64) and args[0].dtype == torch.int64):
            self.refused.add(name)
        return operator(*args, **(kwargs or {}))


def test_the_audit_notices_both_kinds_of_gap():
    ids = torch.arange(3)
    with Audit() as audit:
        torch.special.airy_ai(ids.float())
        ids.scatter_reduce(0, ids, ids, "amin")
    assert audit.refused == {"special_airy_ai", "scatter_reduce.two"}


@pytest.mark.slow
@pytest.mark.parametrize(("head", "name", "settings"), MATRIX)
def test_a_step_uses_no_operator_that_mps_lacks(head, name, settings, monkeypatch):
    monkeypatch.setattr(dispatch, "_load_backend", lambda device_type: None)  # as on MPS
    monkeypatch.setattr("hf_structured.tasks.generation.head.sparse_lookups", nullcontext)  # which is for CPUs
    monkeypatch.setenv("HF_STRUCTURED_REFERENCE_KERNELS", "1")
    make, rows = HEADS[head]
    model = make().train()
    batch = collator_for(model, tiny.tokenizer())(rows(3))
    context = Context(tokenizer=tiny.tokenizer(), references=batch.pop("references", None))
    objective, _ = resolve(name, settings, model.traits)
    with Audit() as audit:
        model(**batch, objective=objective, context=context).loss.backward()
        model.decode(**{key: value for key, value in batch.items() if key != "labels" or head == "tagger"})
    assert not audit.refused


def test_distinct_finds_each_first_use():
    for size in (0, 1, 200):
        ids = torch.randint(30, (size,), generator=torch.Generator().manual_seed(size))
        firsts, places = distinct(ids)
        assert firsts.tolist() == [ids.tolist().index(value) for value in sorted(set(ids.tolist()))]
        assert ids[firsts][places].tolist() == ids.tolist()
