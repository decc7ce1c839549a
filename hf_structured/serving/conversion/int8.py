"""Eight-bit weights and matmuls for the encoder, in standard operators.

Each token's activations get a scale of their own. ONNX Runtime's quantizer takes one for the whole batch, so that
one token's outliers coarsen all the others, and a text's tags depend on what it was batched with.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

_LEVELS = 127
# On x86 without VNNI, two products are summed in 16 bits, which saturates if the weights take all eight.
_WEIGHT_LEVELS = 63
_LEAST_SCALE = np.float32(1e-12)


class _Builder:
    """Adds nodes before `node`."""

    def __init__(self, graph: ir.Graph, node: ir.Node, name: str) -> None:
        self.graph, self.node, self.name, self.count = graph, node, name, 0

    def _name(self) -> str:
        self.count += 1
        return f"{self.name}_int8_{self.count}"

    def constant(self, array: ArrayLike) -> ir.Value:
        name = self._name()
        value = ir.Value(name=name, const_value=ir.tensor(np.asarray(array), name=name))
        self.graph.register_initializer(value)
        return value

    def __call__(self, operator: str, *inputs: ir.Value | ArrayLike, **attributes: object) -> ir.Value:
        values = [value if isinstance(value, ir.Value) else self.constant(value) for value in inputs]
        node = ir.node(operator, values, attributes, outputs=[ir.Value(name=self._name())])
        self.graph.insert_before(self.node, node)
        return node.outputs[0]


def _rounded(weight: np.ndarray, axis: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(weight).max(axis, keepdims=True) / np.float32(levels), _LEAST_SCALE)
    return np.rint(weight / scales).astype(np.int8, order="C"), scales


def _is_matrix(value: ir.Value) -> bool:
    return value.is_initializer() and value.dtype == ir.DataType.FLOAT and len(value.shape) == 2


def quantize(model: ir.Model, module: str) -> None:
    """Quantize the linear layers and embeddings that were traced inside `module`, in place."""
    graph, zero = model.graph, np.uint8(128)
    # ONNX Runtime fuses a product with its scales only if they are not constants. This 1 is none.
    add = _Builder(graph, graph[0], "one")
    one = add("Cast", add("Min", add("Size", graph.inputs[0]), np.int64(1)), to=ir.DataType.FLOAT)
    tokens: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}  # query, key and value share their input
    for node in list(graph):
        if f"/{module}:" not in node.metadata_props.get("namespace", ""):
            continue
        add = _Builder(graph, node, node.outputs[0].name)
        if node.op_type == "MatMul" and _is_matrix(node.inputs[1]):
            given, weight = node.inputs
            if given not in tokens:
                top = add("Max", add("ReduceMax", add("Abs", given), np.array([-1])), _LEAST_SCALE)
                step = add("Div", top, np.float32(_LEVELS))
                tokens[given] = add("QuantizeLinear", add("Div", given, step), np.float32(1), zero), step
            levels, step = tokens[given]
            table, scales = _rounded(weight.const_value.numpy(), 0, _WEIGHT_LEVELS)
            sums = add("Cast", add("MatMulInteger", levels, table, zero), to=ir.DataType.FLOAT)
            result = add("Mul", add("Mul", sums, add("Mul", one, scales[0])), step)
        elif node.op_type == "Gather" and _is_matrix(node.inputs[0]) and not node.attributes.get_int("axis"):
            weight, ids = node.inputs
            table, scales = _rounded(weight.const_value.numpy(), 1, _LEVELS)
            rows = add("Cast", add("Gather", table, ids), to=ir.DataType.FLOAT)
            result = add("Mul", rows, add("Gather", scales, ids))
        else:
            continue
        node.outputs[0].replace_all_uses_with(result)
        graph.remove(node, safe=True)
        if not weight.uses():
            del graph.initializers[weight.name]
    if not tokens:
        raise ValueError("This model's encoder has no linear layer that int8 can quantise. Export it without.")
