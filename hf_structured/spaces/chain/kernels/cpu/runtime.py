"""How the CPU kernels are compiled, cached and spread over threads."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ....compiled import kernel, subroutine

__all__ = ["kernel", "over_rows", "subroutine"]

_WORK_PER_THREAD = 4_000_000  # multiply-adds; waking a thread for fewer takes longer than it saves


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
