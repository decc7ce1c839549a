"""What every benchmark needs: timing, peak memory, Markdown tables and a description of the machine."""

import ctypes
import gc
import importlib.metadata
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from pathlib import Path

import torch


def _once(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def median_seconds(
    functions: Mapping[str, Callable[[], object]], budget: float = 0.5, rounds: int = 3, limit: float = inf
) -> dict[str, float]:
    """The median wall time of each function. Call each once before, to warm it up.

    They take turns, so that a busy spell on the machine hits all alike. Each runs for about `budget` seconds in all,
    and at least once a round until it has used `limit` seconds.
    """
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            spent = 0.0
            while spent < budget / rounds and sum(times[name]) < limit:
                times[name].append(_once(function))
                spent += times[name][-1]
    return {name: statistics.median(values) for name, values in times.items()}


def status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def peak_bytes(function: Callable[[], object], device: str = "cpu") -> int | None:
    """How far memory rises during one call. Call the function once before, so that loading it is not counted.

    On CUDA this is torch's own count. On CPU it is the resident set, which sees NumPy's memory as well as torch's and
    is good to a few hundred kilobytes; it needs Linux with glibc, and is None elsewhere.
    """
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # memory freed earlier would otherwise be reused unseen
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    except OSError:
        return None
    before = status_bytes("VmRSS")
    function()
    return max(0, status_bytes("VmHWM") - before)


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def megabytes(size: int | None) -> str:
    return "–" if size is None else f"{size / 1e6:,.1f} MB"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def hardware(*packages: str) -> str:
    """One line naming the processor, any GPU, the thread count, and the versions of torch and `packages`."""
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    machine = f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"
    if torch.cuda.is_available():
        machine += f", {torch.cuda.get_device_name()}"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", *packages))
    return f"{machine}; torch threads: {torch.get_num_threads()}; Python {platform.python_version()}, {versions}"
