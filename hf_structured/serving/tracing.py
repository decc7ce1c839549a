"""A PyTorch model's scores as an ONNX graph of any batch size and length."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..tasks.exporter import Exporter

OPSET = 20  # the first with Gelu


class _Scores(torch.nn.Module):
    def __init__(self, exporter: Exporter) -> None:
        super().__init__()
        self.model, self.scores = exporter.model, exporter.scores

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.scores(*inputs)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own workings, and on libraries that it could also have exported."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def traced(exporter: Exporter) -> Any:
    """An `onnx_ir.Model` from the exporter's `inputs` to its scores."""
    example = exporter.batch([7, 5, 3])
    try:
        with _quietly():
            program = torch.onnx.export(
                _Scores(exporter).eval(),
                ([torch.from_numpy(example[name]) for name in exporter.inputs],),
                dynamic_shapes=([{0: "batch", 1: "length"}] * len(exporter.inputs),),
                input_names=exporter.inputs,
                output_names=["scores"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ValueError(f"torch cannot export this {exporter.model.config.model_type} model: {cause}") from error
    assert program is not None
    return program.model
