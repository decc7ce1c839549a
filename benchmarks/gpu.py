"""Everything that is timed on a GPU: `python -m benchmarks.gpu`. `make gpu` runs the GPU tests first.

It downloads nothing, and leaves out a peer that is not installed.
"""

import sys

import torch

from benchmarks import chain, chart, gpu_steps
from benchmarks.timing import hardware, markdown_table, median_seconds, megabytes, milliseconds, peak_bytes

CHARTS = [(32, 50, 50), (8, 100, 100), (8, 512, 16)]  # rows, words and width


def charts(shapes, device: str, budget: float) -> None:
    rows = []
    for shape in shapes:
        steps = chart.training_steps(*shape, device=device)
        for step in steps.values():
            step()
        peaks, seconds = [peak_bytes(step, device) for step in steps.values()], median_seconds(steps, budget)
        rows.append(["×".join(map(str, shape)), *map(milliseconds, seconds.values()), *map(megabytes, peaks)])
    header = ["rows×words×width", "likelihood", "hinge", "likelihood, peak", "hinge, peak"]
    print(f"\n### The span chart's loss with its gradient, {chart.LABELS} labels\n\n{markdown_table(header, rows)}")


def report(chains, spans, setting: gpu_steps.Setting) -> None:
    torch.manual_seed(0)
    print(hardware("transformers", *chain.PEERS))
    chain.report(chains, setting.device, setting.budget)
    charts(spans, setting.device, setting.budget)
    gpu_steps.tagger(setting)
    gpu_steps.decoder(setting)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU and a CUDA build of torch. On a CPU, run make bench.")
    report(chain.SHAPES + chain.TEN_TIMES, CHARTS, gpu_steps.Setting())


if __name__ == "__main__":
    main()
