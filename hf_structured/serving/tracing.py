"""A PyTorch model's scores as an ONNX graph of any batch size and length."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..tasks.exporter import Network

OPSET = 20  # the first with Gelu


class _Module(torch.nn.Module):
    def __init__(self, model: Any, network: Network) -> None:
        super().__init__()
        self.model, self.run = model, network.run

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.run(*inputs)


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


def traced(model: Any, network: Network) -> Any:
    """An `onnx_ir.Model` of this part of the model."""
    try:
        with _quietly():
            program = torch.onnx.export(
                _Module(model, network).eval(),
                ([torch.from_numpy(example) for example, _ in network.inputs.values()],),
                dynamic_shapes=([dict(enumerate(axes)) for _, axes in network.inputs.values()],),
                input_names=list(network.inputs),
                output_names=["scores"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ValueError(f"torch cannot export this {model.config.model_type} model: {cause}") from error
    assert program is not None
    return program.model
