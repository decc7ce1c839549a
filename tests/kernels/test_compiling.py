"""Numba's first compilation, and its cache."""

import errno
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numba
import pytest

from hf_structured.spaces import compiled
from tests.kernels.chains import random_chain, viterbi


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Each call gives the same kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiled, "_PATIENCE", 600)
    compiled._say_once.cache_clear()

    def make():
        def double(value):
            return 2 * value

        return compiled.kernel(double)

    return make


def test_kernels_compile_with_nowhere_to_cache(new_kernel, monkeypatch):
    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", Mock(side_effect=PermissionError))
    double = new_kernel()
    assert double(4) == 8 and double.stats.cache_path is None


def test_a_full_disk_costs_only_the_cache(new_kernel, monkeypatch, caplog):
    double, full = new_kernel(), OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", Mock(side_effect=full))
    assert double(4) == 8 and double(0.5) == 1
    (notice,) = caplog.messages
    assert "No space left" in notice and "NUMBA_CACHE_DIR" in notice


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:200] + bytes(200) + data[400:]],
    ids=["empty", "cut", "holed"],
)
def test_a_damaged_cache_heals(new_kernel, ending, spoil, caplog):
    first = new_kernel()
    first(1)
    (file,) = Path(first.stats.cache_path).glob(f"*.{ending}")
    file.write_bytes(spoil(file.read_bytes()))
    second, third = new_kernel(), new_kernel()
    assert second(4) == third(4) == 8
    assert not second.stats.cache_hits and third.stats.cache_hits
    (notice,) = caplog.messages
    assert "is damaged" in notice


def test_only_a_slow_compilation_is_announced_and_only_once(new_kernel, monkeypatch, caplog):
    new_kernel()(1)
    monkeypatch.setattr(compiled, "_PATIENCE", 0)
    new_kernel()(1)  # from the cache
    numba.njit(lambda value: value)(1)  # not ours
    assert not caplog.messages
    double = new_kernel()
    compile_now = double._compiler.compile
    monkeypatch.setattr(double._compiler, "compile", lambda *types: time.sleep(0.1) or compile_now(*types))
    double(0.5), double(1j)
    (notice,) = caplog.messages
    assert notice.startswith("Compiling CPU kernels")


@pytest.mark.slow
def test_a_second_process_loads_the_one_kernel_that_it_needs():
    viterbi(*random_chain())
    script = """
import sys, torch, hf_structured as hs
hs.LinearChain(torch.zeros(1, 2, 3).double(), torch.zeros(3, 3)).argmax()
from hf_structured.spaces.chain.kernels.cpu.paths import best_paths
from hf_structured.spaces.compiled import _KERNELS
assert best_paths.stats.cache_hits and not best_paths.stats.cache_misses
assert [len(kernel.signatures) for kernel in _KERNELS if kernel.signatures] == [1]
assert not {"transformers", "triton", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
