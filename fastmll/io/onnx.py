"""Building an ONNX graph by arithmetic on symbolic tensors. Needs the "onnx" extra."""

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..lazy import describe_missing_extra

try:
    import onnx
    from onnx import helper, numpy_helper
except ModuleNotFoundError as error:
    raise ImportError(describe_missing_extra("Exporting", "onnx")) from error

OPSET = 18  # the first whose scatter supports a maximum
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2  # for LabelEncoder
PREFIX = "fastmll/"  # of internal names, so that they differ from the inputs'
MAX_BYTES = 2_000_000_000  # a protocol buffer holds under 2 GiB
_PREDICATES = "Greater", "GreaterOrEqual", "Less", "Equal", "IsNaN"


class Graph:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def add_input(self, name: str, dtype: Any, *row_shape: int) -> Tensor:
        """The dtype `object` is for strings."""
        tensor = Tensor(self, name, np.dtype(dtype))
        self._inputs.append(_describe_tensor(name, tensor, row_shape))
        return tensor

    def add_constant(self, array: Any, dtype: Any = None) -> Tensor:
        name = f"{PREFIX}c{len(self._constants)}"
        self._constants[name] = np.array(array, dtype, order="C")
        return Tensor(self, name, self._constants[name].dtype)

    def add_node(self, op: str, inputs: list[Tensor], *dtypes: Any, **attributes: Any) -> Tensor:
        """Add a node with an output of each dtype, and return the last output."""
        names = [f"{PREFIX}{op}{len(self._nodes)}_{i}" for i in range(len(dtypes))]
        self._nodes.append(helper.make_node(op, [t.name for t in inputs], names, **attributes))
        return Tensor(self, names[-1], np.dtype(dtypes[-1]))

    def serialize_model(
        self, outputs: dict[str, tuple[Tensor, tuple[int, ...]]], properties: dict[str, str]
    ) -> bytes:
        """Each output comes with the shape of one of its rows. Unused nodes are omitted."""
        for name in (value.name for value in self._inputs):
            if not name or name in outputs or name.startswith(PREFIX):
                raise ValueError(f"An ONNX input cannot be named {name!r}. Rename the column.")
        sinks = [helper.make_node("Identity", [t.name], [name]) for name, (t, _) in outputs.items()]
        nodes, required = [], set(outputs)
        for node in reversed(self._nodes + sinks):
            if required.intersection(node.output):
                nodes.append(node)
                required.update(node.input)
        constants = {name: array for name, array in self._constants.items() if name in required}
        byte_counts = [node.ByteSize() for node in nodes] + [a.nbytes for a in constants.values()]
        if sum(byte_counts) > MAX_BYTES:
            raise ValueError(f"The model exceeds the {MAX_BYTES / 1e9:g} GB limit of ONNX.")
        graph = helper.make_graph(
            nodes[::-1],
            "fastmll",
            self._inputs,
            [_describe_tensor(name, *output) for name, output in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == ML_DOMAIN for node in nodes):
            opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="fastmll")
        helper.set_model_props(model, properties)
        return model.SerializeToString()


def _describe_tensor(name: str, tensor: Tensor, row_shape: tuple[int, ...]) -> Any:
    element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape])


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor in a graph. A scalar or array operand becomes a constant of its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # or NumPy would treat it as a scalar

    def to_operand(self, value: Any, dtype: Any = None) -> Tensor:
        is_tensor = isinstance(value, Tensor)
        return value if is_tensor else self.graph.add_constant(value, dtype or self.dtype)

    def apply(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        dtype = bool if op in _PREDICATES else self.dtype
        return self.graph.add_node(op, [self, *map(self.to_operand, operands)], dtype, **attributes)

    __add__, __sub__ = partialmethod(apply, "Add"), partialmethod(apply, "Sub")
    __mul__, __truediv__ = partialmethod(apply, "Mul"), partialmethod(apply, "Div")
    __gt__, __lt__ = partialmethod(apply, "Greater"), partialmethod(apply, "Less")
    __ge__, __matmul__ = partialmethod(apply, "GreaterOrEqual"), partialmethod(apply, "MatMul")
    minimum, maximum = partialmethod(apply, "Min"), partialmethod(apply, "Max")
    clip = partialmethod(apply, "Clip")

    def astype(self, dtype: Any) -> Tensor:
        target = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return (
            self if dtype == self.dtype else self.graph.add_node("Cast", [self], dtype, to=target)
        )

    def replace_where(self, condition: Tensor, value: Any) -> Tensor:
        return self.graph.add_node("Where", [condition, self.to_operand(value), self], self.dtype)

    def take(self, indices: Any, axis: int = 1) -> Tensor:
        return self.apply("Gather", self.to_operand(indices, np.int64), axis=axis)

    def look_up(self, table: Any, dtype: Any = None) -> Tensor:
        """Return table[self]. ONNX Runtime's Gather would copy each element in a separate call."""
        table = table if isinstance(table, Tensor) else self.graph.add_constant(table, dtype)
        values = table.apply("GatherElements", self.reshape(-1))
        return values.apply("Reshape", self.shape, allowzero=1)

    def map_strings(self, keys: list[str], values: NDArray[Any]) -> Tensor:
        """Return the value of each string as float32, or 0 if it is not a key."""
        table = {"keys_strings": keys, "values_floats": values.tolist(), "default_float": 0.0}
        return self.graph.add_node("LabelEncoder", [self], np.float32, domain=ML_DOMAIN, **table)

    def reshape(self, *shape: int) -> Tensor:
        return self.apply("Reshape", self.to_operand(shape, np.int64))

    @property
    def shape(self) -> Tensor:
        return self.graph.add_node("Shape", [self], np.int64)

    def broadcast_constant(self, array: Any, dtype: Any = None) -> Tensor:
        """Broadcast `array` to this tensor's shape."""
        return self.to_operand(array, dtype).apply("Expand", self.shape)

    def sum_rows(self) -> Tensor:
        """Return the sums as a column."""
        return self.apply("ReduceSum", self.to_operand([1], np.int64))

    def find_top_k(self, k: int) -> Tensor:
        """Return each row's top k columns. The lower column wins a tie."""
        inputs = [self, self.to_operand([k], np.int64)]
        return self.graph.add_node("TopK", inputs, self.dtype, np.int64)

    def with_collapsed(self, collapsed: Tensor) -> FeatureTensor:
        return FeatureTensor(self.graph, self.name, self.dtype, collapsed)


@dataclass(frozen=True, eq=False)
class FeatureTensor(Tensor):
    """The dense matrix of features. It is computed only if an output depends on it.

    In `collapsed`, each one-hot block is one column: the category's index + 1, or 0 for a block of
    zeros, or NaN for a block of NaN. The other features are unchanged, and in order.
    """

    collapsed: Tensor
