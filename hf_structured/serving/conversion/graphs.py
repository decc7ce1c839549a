"""The graphs of an export, traced for any batch size and length. They keep one copy of the weights.

`model.onnx` is the task's whole graph and holds them. `scores.onnx` is the backbone alone, for the pipelines, and
names them by their places in that file. ONNX Runtime then maps them and does not parse them, which halves its memory.
"""

import io
import logging
import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from onnx import TensorProto, external_data_helper, helper, numpy_helper
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ... import __version__
from ...models.head import Head
from ...tasks.export.exporter import Exporter, Network
from ..folder import LARGE_WEIGHTS, MODEL, SCORES, network_file

OPSET = 20  # the first with Gelu
LONGEST = "longest"
IR_VERSION = 9  # the oldest that has this opset, so that older runtimes open the file
MOST_IN_ONE_FILE = 2_000_000_000  # bytes of weights; protobuf stops at 2 GiB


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
    # An unbacked symbol is a value that the model computes, and its bound says nothing of the length.
    bounds = program.exported_program.range_constraints
    program.model.meta[LONGEST] = min(float(bounds[size].upper) for size in bounds if not free_unbacked_symbols(size))
    return program.model


def save(networks: dict[str, ir.Model], exporter: Exporter, folder: Path) -> list[str]:
    """Write the whole graph and each network, and return the files' names."""
    file = folder / network_file(SCORES)
    ir.save(networks[SCORES], file, external_data=LARGE_WEIGHTS)
    parts = {name: ir.to_proto(network) for name, network in networks.items() if name != SCORES}
    parts[SCORES] = onnx.load(file, load_external_data=False)
    for part in parts.values():
        _strip(part.graph)
        part.ClearField("metadata_props")
        part.ir_version = IR_VERSION
    whole = _around(parts, exporter)
    is_large = (folder / LARGE_WEIGHTS).stat().st_size > MOST_IN_ONE_FILE
    if not is_large:
        external_data_helper.load_external_data_for_model(whole, str(folder))
    (folder / MODEL).write_bytes(whole.SerializeToString())
    if not is_large:
        _point_into(folder / MODEL, parts[SCORES], whole)
        (folder / LARGE_WEIGHTS).unlink()
    for name, part in parts.items():
        (folder / network_file(name)).write_bytes(part.SerializeToString())
    return [MODEL, *map(network_file, networks), *([LARGE_WEIGHTS] if is_large else [])]


def _strip(graph: onnx.GraphProto) -> None:
    """Drop the tracer's notes, whose stack traces name the folders of the machine that exported."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        _strip(attribute.g)


def _around(parts: dict[str, onnx.ModelProto], exporter: Exporter) -> onnx.ModelProto:
    """The exporter's graph, with each network in place of the node that bears its name."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}], producer_name: "hf_structured">'
    whole = onnx.parser.parse_model(header + exporter.graph)
    nodes, shapes = [], []
    tables = [numpy_helper.from_array(array, name) for name, array in exporter.constants().items()]
    for node in whole.graph.node:
        if (name := node.op_type.lower()) not in parts:
            nodes.append(node)
            continue
        inner = onnx.compose.add_prefix(parts[name], f"{name}/").graph
        nodes += [helper.make_node("Identity", [a], [b.name]) for a, b in zip(node.input, inner.input, strict=True)]
        nodes += [*inner.node, helper.make_node("Identity", [inner.output[0].name], node.output)]
        tables += inner.initializer
        shapes += inner.value_info
    ends = whole.graph.input, whole.graph.output
    whole.graph.CopyFrom(helper.make_graph(nodes, whole.graph.name, *ends, tables, value_info=shapes))
    whole.producer_version = __version__
    return whole


def _point_into(file: Path, scores: onnx.ModelProto, whole: onnx.ModelProto) -> None:
    """Let each large tensor of `scores` name a place in `file` where its bytes stand."""
    held, offset = {tensor.name: tensor for tensor in whole.graph.initializer}, 0
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for tensor in scores.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                data = held[f"{SCORES}/{tensor.name}"].raw_data
                offset = content.find(data, offset)
                del tensor.external_data[:]
                for key, value in {"location": file.name, "offset": offset, "length": len(data)}.items():
                    tensor.external_data.add(key=key, value=str(value))
                offset += len(data)
