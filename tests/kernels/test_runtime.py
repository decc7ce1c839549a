"""Input checks, threads, forks, caches and the compiler."""

import multiprocessing
import subprocess
import sys
from unittest.mock import Mock

import numba
import pytest
import torch
from torch.testing import assert_close

from hf_structured.spaces.chain import kernels
from hf_structured.spaces.chain.kernels import dispatch
from hf_structured.spaces.chain.kernels.cpu import runtime
from tests.kernels.chains import gradients, random_chain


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


def everything(chain):
    totals, marginals = kernels.log_partition(*chain), kernels.marginals(*chain)
    return totals, marginals, gradients(totals, chain), gradients(marginals, chain), kernels.topk(*chain, 3)


def test_threads_change_nothing(two_threads, monkeypatch):
    chain = random_chain("constrained", shape=(37, 60, 20))
    alone = everything(chain)
    monkeypatch.setattr(runtime, "_WORK_PER_THREAD", 1)
    runtime._pool.cache_clear()
    assert_close(everything(chain), alone, rtol=0, atol=0)
    assert runtime._pool.cache_info().currsize == 1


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
    monkeypatch.setattr(runtime, "_WORK_PER_THREAD", 1)
    chain = random_chain()
    expected = kernels.viterbi(*chain).tolist()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(kernels.viterbi(*chain).tolist() != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_kernels_compile_with_nowhere_to_cache(monkeypatch):
    def double(value):
        return 2 * value

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", Mock(side_effect=PermissionError))
    compiled = runtime.kernel(double)
    assert compiled(4) == 8 and compiled.stats.cache_path is None


@pytest.mark.slow
def test_a_second_process_loads_the_cached_kernel():
    kernels.viterbi(*random_chain())
    script = """
import sys, torch, hf_structured as hs
hs.LinearChain(torch.zeros(1, 2, 3).double(), torch.zeros(3, 3)).argmax()
from hf_structured.kernels.cpu.paths import best_paths
assert best_paths.stats.cache_hits and not best_paths.stats.cache_misses
assert not {"transformers", "triton", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_inside_torch_compile():
    def loss(emissions, *rest):
        chain = emissions * 2, *rest
        return kernels.log_partition(*chain) - kernels.path_scores(*chain, kernels.viterbi(*chain)[:, None])[:, 0]

    chain = random_chain("plain")
    found, expected = torch.compile(loss, backend="aot_eager")(*chain), loss(*chain)
    assert_close((found, gradients(found, chain)), (expected, gradients(expected, chain)))
