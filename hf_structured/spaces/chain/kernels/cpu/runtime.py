"""How the CPU kernels are compiled, cached and spread over threads."""

import functools
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import torch

# Kernels allocate nothing, so they need no reference counts, which cost an atomic operation for each row view.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCE_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_WORK_PER_THREAD = 4_000_000  # multiply-adds; waking a thread for fewer takes longer than it saves


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk if any cache folder is writable."""
    # Numba watches only the kernel's own file; a new name makes it notice changes in those it calls.
    function.__qualname__ += f"_{_SOURCE_VERSION:08x}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:
        return numba.njit(function, nogil=True, **_OPTIONS)


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits its parent's without the threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="hf_structured")


def over_rows(run: Callable[..., None], shape: torch.Size, scratch: Callable[[], tuple], *arguments: Any) -> None:
    """Call `run(first_row, stop_row, *arguments, *scratch())` over the batch, on up to torch's number of threads.

    Rows do not interact, so the result is the same for any number of threads.
    """
    batch, length, tags = shape
    threads = min(torch.get_num_threads(), batch, batch * length * (tags + 16) ** 2 // _WORK_PER_THREAD)
    if threads <= 1:
        run(0, batch, *arguments, *scratch())
        return
    step = max(1, batch // (4 * threads))
    firsts = iter(range(0, batch, step))  # shared, so a thread that starts late or gets long rows takes fewer

    def work() -> None:
        own = scratch()
        for first in firsts:
            run(first, min(first + step, batch), *arguments, *own)

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()
