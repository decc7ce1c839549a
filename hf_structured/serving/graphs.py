"""The two graphs of an export, which keep one copy of the weights.

`model.onnx` is the task's whole graph and holds them. `scores.onnx` is the network alone, for the pipelines, and
names them by their places in that file. ONNX Runtime then maps them and does not parse them, which halves its memory.
"""

import mmap
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from .. import __version__
from ..tasks.exporter import Exporter
from .folder import LARGE_WEIGHTS, MODEL, SCORES
from .tracing import OPSET

IR_VERSION = 9  # the oldest that has this opset, so that older runtimes open the file
MOST_IN_ONE_FILE = 2_000_000_000  # bytes of weights; protobuf stops at 2 GiB
_PREFIX = "network/"


def save(network: Any, exporter: Exporter, folder: Path) -> list[str]:
    """Write both graphs, and return the files' names."""
    ir.save(network, folder / SCORES, external_data=LARGE_WEIGHTS)
    scores = onnx.load(folder / SCORES, load_external_data=False)
    _strip(scores.graph)
    scores.ir_version, scores.producer_name, scores.producer_version = IR_VERSION, "hf_structured", __version__
    whole = _around(scores, exporter)
    is_large = (folder / LARGE_WEIGHTS).stat().st_size > MOST_IN_ONE_FILE
    if not is_large:
        external_data_helper.load_external_data_for_model(whole, str(folder))
    (folder / MODEL).write_bytes(whole.SerializeToString())
    if not is_large:
        _point_into(folder / MODEL, scores, whole)
        (folder / LARGE_WEIGHTS).unlink()
    (folder / SCORES).write_bytes(scores.SerializeToString())
    return [MODEL, SCORES, *[LARGE_WEIGHTS] * is_large]


def _strip(graph: Any) -> None:
    """Drop the tracer's notes, whose stack traces name the folders of the machine that exported."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        _strip(attribute.g)


def _around(scores: Any, exporter: Exporter) -> Any:
    """The exporter's graph, with the network in place of its node `Scores`."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}], producer_name: "hf_structured">'
    whole, inner = onnx.parser.parse_model(header + exporter.graph), onnx.compose.add_prefix(scores, _PREFIX).graph
    nodes = []
    for node in whole.graph.node:
        if node.op_type != "Scores":
            nodes.append(node)
            continue
        nodes += [helper.make_node("Identity", [a], [b.name]) for a, b in zip(node.input, inner.input, strict=True)]
        nodes += [*inner.node, helper.make_node("Identity", [inner.output[0].name], node.output)]
    constants = [numpy_helper.from_array(array, name) for name, array in exporter.constants().items()]
    ends, tables = (whole.graph.input, whole.graph.output), [*constants, *inner.initializer]
    whole.graph.CopyFrom(helper.make_graph(nodes, whole.graph.name, *ends, tables, value_info=inner.value_info))
    whole.producer_version = __version__
    return whole


def _point_into(file: Path, scores: Any, whole: Any) -> None:
    """Let each large tensor of `scores` name a place in `file` where its bytes stand."""
    held, offset = {tensor.name: tensor for tensor in whole.graph.initializer}, 0
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for tensor in scores.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                data = held[_PREFIX + tensor.name].raw_data
                offset = content.find(data, offset)
                del tensor.external_data[:]
                for key, value in {"location": file.name, "offset": offset, "length": len(data)}.items():
                    tensor.external_data.add(key=key, value=str(value))
                offset += len(data)
