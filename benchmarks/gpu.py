"""The linear chain on a GPU, beside pytorch-crf and torch-struct: `python -m benchmarks.gpu`."""

import importlib.util
import sys

import torch

from benchmarks.chain import PEERS, SHAPES, TEN_TIMES, report
from benchmarks.timing import hardware


def main() -> None:
    if not torch.cuda.is_available() or importlib.util.find_spec("triton") is None:
        sys.exit("This needs an NVIDIA GPU, a CUDA build of torch and triton. On CPU, run python -m benchmarks.chain.")
    print(hardware("triton", *PEERS))
    report(SHAPES + TEN_TIMES, "cuda")


if __name__ == "__main__":
    main()
