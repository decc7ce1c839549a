"""Input checks, the choice of a backend, threads and forks."""

import multiprocessing
import sys
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from hf_structured.spaces import compiled
from hf_structured.spaces.chain import kernels
from hf_structured.spaces.chain.kernels import dispatch, reference
from tests.kernels.chains import gradients, random_chain, viterbi


@pytest.mark.parametrize(
    ("index", "spoil", "message"),
    [
        (0, lambda emissions: emissions[0], "emissions must be"),
        (1, lambda transitions: transitions[:2], r"need transitions \[3, 3\]"),
        (4, lambda mask: mask[:, :2], r"a mask \[6, 5\]"),
        (2, lambda start: start.float(), "all float32 or all float64"),
        (4, lambda mask: mask.long(), "mask boolean"),
        (3, lambda end: end.to("meta"), "where the emissions are"),
        (5, lambda tags: tags[:, :, :2], r"Paths must be \[6, k, 5\]"),
        (5, lambda tags: tags.float(), "must be integers"),
    ],
)
def test_input_that_would_be_read_out_of_bounds_is_refused(index, spoil, message):
    arguments = [*random_chain(), torch.zeros(6, 1, 5, dtype=torch.long)]
    arguments[index] = spoil(arguments[index])
    with pytest.raises(ValueError, match=message):
        kernels.path_scores(*arguments)


def test_other_devices_use_the_reference_and_never_read_a_value():
    chain = [tensor.to("meta") for tensor in random_chain(dtype=torch.float32)]
    paths = kernels.sample(*chain, torch.empty(6, 2, 5, device="meta"))
    assert paths.shape == kernels.topk(*chain, 2)[0].shape == (6, 2, 5)
    loss = kernels.log_partition(*chain) - kernels.path_scores(*chain, paths)[:, 0] + kernels.entropy(*chain)
    assert torch.autograd.grad(loss.sum() + kernels.marginals(*chain).sum(), chain[1])[0].is_meta


def test_backend_choice(monkeypatch):
    choose = dispatch._load_backend.__wrapped__
    assert choose("cpu").__name__.endswith(".cpu")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert choose("cuda") is None
    monkeypatch.setenv("HF_STRUCTURED_REFERENCE_KERNELS", "1")
    assert choose("cpu") is None


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [(RuntimeError("Failed to find C compiler.\nMore."), "C compiler.)"), ([torch.zeros(1)], "counts 1.0 paths")],
)
def test_a_backend_that_fails_is_tried_once_and_torch_takes_over(outcome, cause, monkeypatch, caplog):
    broken = Mock(spec=["expectations"], **{"expectations.side_effect": [outcome]})
    monkeypatch.setattr(dispatch, "_TRIED_FIRST", ("cpu",))
    monkeypatch.setattr(dispatch, "_load_backend", lambda device_type: broken)
    chain = random_chain()
    assert torch.equal(kernels.log_partition(*chain), reference.log_partition(*chain))
    assert torch.equal(viterbi(*chain), reference.topk(*chain, 1)[0][:, 0])
    (notice,) = caplog.messages
    assert broken.expectations.call_count == 1 and cause in notice and "plain torch" in notice


def test_a_backend_that_works_passes_its_trial(monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "_TRIED_FIRST", ("cpu",))
    assert dispatch._backend(random_chain()) is dispatch._load_backend("cpu") and not caplog.messages


def everything(chain):
    totals, marginals = kernels.log_partition(*chain), kernels.marginals(*chain)
    return totals, marginals, gradients(totals, chain), gradients(marginals, chain), kernels.topk(*chain, 3)


def test_threads_change_nothing(two_threads, monkeypatch):
    chain = random_chain("constrained", shape=(37, 60, 20))
    alone = everything(chain)
    monkeypatch.setattr(compiled, "_WORK_PER_THREAD", 1)
    compiled._pool.cache_clear()
    assert_close(everything(chain), alone, rtol=0, atol=0)
    assert compiled._pool.cache_info().currsize == 1


def test_a_row_ignores_what_the_one_before_left_in_scratch_space():
    emissions, *rest, mask = chain = random_chain("constrained", shape=(8, 9, 11))
    emissions.detach()[0, 4, 2], emissions.detach()[4] = torch.nan, emissions[4] * 400
    costs = torch.rand(emissions.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    together = torch.autograd.grad(kernels.marginals(*chain), emissions, costs)[0]
    for row in range(1, 8):
        alone = kernels.marginals(emissions[row, None], *rest, mask[row, None])
        assert torch.equal(torch.autograd.grad(alone, emissions, costs[row, None])[0][row], together[row])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads(two_threads, monkeypatch):
    monkeypatch.setattr(compiled, "_WORK_PER_THREAD", 1)
    chain = random_chain()
    expected = viterbi(*chain).tolist()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(viterbi(*chain).tolist() != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
