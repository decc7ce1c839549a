"""A PyTorch model's scores as an ONNX graph of any batch size and length."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import onnx_ir as ir
import torch
from torch import Tensor

from ...models.head import Head
from ...tasks.export.exporter import Network

OPSET = 20  # the first with Gelu
LONGEST = "longest"


class _Module(torch.nn.Module):
    def __init__(self, model: Head, network: Network) -> None:
        super().__init__()
        self.model, self.run = model, network.run

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.run(*inputs)


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter comments on its own workings, and prints the whole graph that it had traced when it fails."""
    earlier = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)


def traced(model: Head, network: Network) -> ir.Model:
    """This part of the model, in ONNX. `meta[LONGEST]` is the size up to which the trace holds."""
    try:
        with quietly():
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
    assert program.exported_program is not None
    # A branch on the length in the model's Python leaves a bound, and only its first side in the graph.
    program.model.meta[LONGEST] = min(
        float(sizes.upper) for sizes in program.exported_program.range_constraints.values()
    )
    return program.model
