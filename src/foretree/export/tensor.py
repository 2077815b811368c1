"""An array that writes ONNX nodes instead of computing, so that NumPy code can be exported as is.

It follows NumPy's rules for shapes and types, and knows only the operations that policies use.

ndonnx (0.23) does not do for this. NumPy's functions refuse its arrays, it has no loops, and it
narrows what ONNX Runtime lacks in double precision: its cosine is off by 5e-7.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from foretree.export.graph import Graph
from foretree.regressors.networks import Array

#: Stands for the number of rows. As a large prime, it is still recognised in a product of axes.
ROWS = 2**31 - 1
Shape = tuple[int, ...]

_OPERATORS: dict[Any, str] = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.divide: "Div", np.matmul: "MatMul",
    np.maximum: "Max", np.minimum: "Min", np.absolute: "Abs", np.sign: "Sign", np.sqrt: "Sqrt",
    np.sin: "Sin", np.tanh: "Tanh", np.isnan: "IsNaN", np.isinf: "IsInf",
    np.equal: "Equal", np.greater: "Greater", np.less: "Less", np.invert: "Not",
    np.less_equal: "LessOrEqual", np.greater_equal: "GreaterOrEqual",
    np.bitwise_and: "And", np.bitwise_or: "Or",
    np.negative: "Neg", np.exp: "Exp", np.power: "Pow", np.floor: "Floor", np.ceil: "Ceil",
}  # fmt: skip


def onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@dataclass(frozen=True, eq=False)
class Tensor(NDArrayOperatorsMixin):
    """One value in a graph. At most one axis of `shape` is a multiple of `ROWS`."""

    graph: Graph
    name: str
    shape: Shape
    dtype: np.dtype

    def then(
        self, operator: str, *others: Any, shape: Any = None, dtype: Any = None, **attributes: Any
    ) -> Array:
        """A node on this value and `others`. Its shape and type are this value's unless given."""
        names = [each.name if isinstance(each, Tensor) else each for each in others]
        return Tensor(
            self.graph,
            self.graph.add(operator, self.name, *names, **attributes),
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else np.dtype(dtype),
        )

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Array:
        if method != "__call__" or set(options) - {"dtype"}:
            return NotImplemented
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*lifted(self.graph, inputs, options.get("dtype")))
        first, *rest = lifted(self.graph, inputs, options.get("dtype"))
        shapes = [each.shape for each in (first, *rest)]
        if ufunc is np.matmul:
            left, right = shapes
            columns = right[-1:] if len(right) > 1 else ()
            shape = (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], *columns)
        else:
            shape = np.broadcast_shapes(*shapes)
        dtype = ufunc.resolve_dtypes((first.dtype,) * len(inputs) + (None,))[-1]
        return first.then(_OPERATORS[ufunc], *rest, shape=shape, dtype=dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Array:
        return _FUNCTIONS[function](self.graph, *args, **options)

    def __bool__(self) -> bool:
        raise TypeError("A value in a graph is not known yet, so Python cannot branch on it.")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        """Whole numbers, slices without a step, `None` and `...`."""
        key = key if isinstance(key, tuple) else (key,)
        shape = np.broadcast_to(False, self.shape)[key].shape
        parts = [part for part in key if part is not None]
        result, axis = self, 0
        for part in parts:
            if isinstance(part, int):
                part = slice(part, part + 1 or None)
            if part is not ... and part != slice(None):
                start, stop, _ = part.indices(self.shape[axis])
                result = result.then("Slice", [start], [stop], [axis])
            axis += len(self.shape) - len(parts) + 1 if part is ... else 1
        return result._reshaped(shape)

    def reshape(self, *shape: Any) -> Array:
        shape = shape[0] if isinstance(shape[0], tuple) else shape
        free = math.prod(self.shape) // abs(math.prod(shape))
        shape = tuple(free if size == -1 else size for size in shape)
        return self if shape == self.shape else self._reshaped(shape)

    def _reshaped(self, shape: Shape) -> Array:
        sizes = np.array([size if size % ROWS else -1 for size in shape], np.int64)
        return self.then("Reshape", sizes, shape=shape)

    def transpose(self, *axes: int) -> Array:
        return self.then("Transpose", perm=axes, shape=[self.shape[axis] for axis in axes])

    @property
    def T(self) -> Array:
        return self.transpose(*reversed(range(len(self.shape))))

    def astype(self, dtype: Any) -> Array:
        return self if dtype == self.dtype else self.then("Cast", to=onnx_type(dtype), dtype=dtype)

    def clip(self: Array, low: Any, high: Any) -> Array:
        return np.minimum(np.maximum(self, low), high)

    def sum(self, axis: int) -> Array:
        """Adds in order, as the trees' kernel does. ReduceSum would round differently."""
        return self.then("CumSum", axis)[(slice(None),) * (axis % len(self.shape)) + (-1,)]

    def max(self, axis: int, keepdims: bool = False) -> Array:
        return self.then("ReduceMax", [axis], **self._reduced(axis, keepdims))

    def min(self, axis: int, keepdims: bool = False) -> Array:
        return self.then("ReduceMin", [axis], **self._reduced(axis, keepdims))

    def any(self, axis: int, keepdims: bool = False) -> Array:
        return self.astype(np.int32).max(axis, keepdims).astype(bool)

    def argmax(self, axis: int) -> Array:
        return self.then("ArgMax", axis=axis, dtype=np.int64, **self._reduced(axis, False))

    def _reduced(self, axis: int, keepdims: bool) -> dict[str, Any]:
        return {"shape": _with_axis(self.shape, axis, (1,) * keepdims), "keepdims": int(keepdims)}


def lifted(graph: Graph, values: Sequence[Any], dtype: Any = None) -> list[Array]:
    """Tensors, arrays and numbers as tensors of one type: by default, the one NumPy would use."""
    if dtype is None:
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in values))
    return [
        each.astype(dtype) if isinstance(each, Tensor) else _constant(graph, each, dtype)
        for each in values
    ]


def take(source: Array, indices: Array, axis: int = 0) -> Array:
    """`numpy.take`, where either argument may be the tensor."""
    graph = (source if isinstance(source, Tensor) else indices).graph
    (source,), (indices,) = lifted(graph, [source]), lifted(graph, [indices], np.int64)
    shape = _with_axis(source.shape, axis, indices.shape)
    return source.then("Gather", indices, axis=axis, shape=shape)


def _constant(graph: Graph, value: Any, dtype: Any) -> Array:
    """An array that NumPy has broadcast over the rows is stored once, and broadcast when run."""
    array = np.asarray(value)
    stored = array[(*(slice(None if size % ROWS else 1) for size in array.shape), ...)]
    name = graph.constant(stored.astype(dtype))
    return _broadcast_to(graph, Tensor(graph, name, stored.shape, np.dtype(dtype)), array.shape)


def _with_axis(shape: Shape, axis: int, sizes: Shape) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _broadcast_to(graph: Graph, tensor: Tensor, shape: Shape) -> Array:
    if tensor.shape == shape:
        return tensor
    sizes = [[n] if n % ROWS else graph.add("Mul", graph.rows, [n // ROWS]) for n in shape]
    return tensor.then("Expand", graph.add("Concat", *sizes, axis=0), shape=shape)


def _concatenate(graph: Graph, parts: Sequence[Any], axis: int = 0) -> Array:
    first, *rest = parts = lifted(graph, parts)
    shape = _with_axis(first.shape, axis, (sum(part.shape[axis] for part in parts),))
    return first.then("Concat", *rest, axis=axis, shape=shape) if rest else first


def _where(graph: Graph, condition: Any, yes: Any, no: Any) -> Array:
    (condition,), (yes, no) = lifted(graph, [condition]), lifted(graph, [yes, no])
    shape = np.broadcast_shapes(condition.shape, yes.shape, no.shape)
    return condition.then("Where", yes, no, shape=shape, dtype=yes.dtype)


def _take_along_axis(graph: Graph, source: Tensor, indices: Tensor, axis: int) -> Array:
    shape = _with_axis(source.shape, axis, (indices.shape[axis],))
    indices = _broadcast_to(graph, indices, shape)
    return source.then("GatherElements", indices, axis=axis, shape=shape)


def _arcsinh(x: Array) -> Array:
    """ONNX Runtime's own has only single precision. Dividing by `large` keeps the square finite."""
    large = np.maximum(abs(x), 1)
    rest = abs(x) / large + np.sqrt(np.square(x / large) + np.square(1 / large))
    return np.where(abs(x) < 1e-8, x, np.sign(x) * (np.log(large) + np.log(rest)))


def _solve(graph: Graph, matrix: Array, right: Array) -> Array:
    """Gauss-Jordan elimination with no pivoting, which is stable for a positive definite matrix."""
    both, size = np.concatenate([matrix, right], axis=-1), matrix.shape[-1]
    for k, unit in enumerate(np.eye(size)[:, :, None]):
        pivot = both[..., k : k + 1, :] / both[..., k : k + 1, k : k + 1]
        both = np.where(unit > 0, pivot, both - both[..., k : k + 1] * pivot)
    return both[..., size:]


def _in_single(operator: str) -> Callable[[Array], Array]:
    """For the operators that ONNX Runtime has in single precision only."""
    return lambda x: x.astype(np.float32).then(operator).astype(x.dtype)


def _arctan2(y: Array, x: Array) -> Array:
    angle = np.where((x == 0) & (y == 0), 0.0, np.arctan(y / x))
    return angle + np.where(x < 0, np.where(y < 0, -np.pi, np.pi), 0.0)


_COMPOSED: dict[Any, Callable[..., Array]] = {
    np.square: lambda x: x * x,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.arcsinh: _arcsinh,
    np.cos: lambda x: x.then("Cos") if x.dtype == np.float32 else np.sin(x + np.pi / 2),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arcsin: _in_single("Asin"),
    np.arccos: _in_single("Acos"),
    np.arctan: _in_single("Atan"),
    np.arctan2: _arctan2,
    np.log1p: lambda x: np.log(1 + x),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.trunc: lambda x: np.sign(x) * np.floor(abs(x)),
    np.fmod: lambda x, y: x - y * np.trunc(x / y),
    np.fmax: lambda x, y: np.where(np.isnan(x) | (y > x), y, x),
    np.fmin: lambda x, y: np.where(np.isnan(x) | (y < x), y, x),
    # ONNX Runtime's Log rounds a number by its place in the tensor, which would break ties.
    np.log: lambda x: x[..., None].then("ReduceLogSum", [-1], keepdims=0, shape=x.shape),
}
_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    np.argmax: lambda _, tensor, axis: tensor.argmax(axis),
    np.broadcast_to: _broadcast_to,
    np.concatenate: _concatenate,
    np.hstack: lambda graph, parts: _concatenate(graph, parts, 1),
    np.linalg.solve: _solve,
    np.shape: lambda _, tensor: tensor.shape,
    np.take: lambda _, source, indices, axis: take(source, indices, axis),
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}
