"""Fixed-width vectors and raw pointers for Numba kernels.

LLVM's own vectoriser keeps a tree node's running sums in memory and pays a set-up cost per loop,
which is most of the time in the many nodes that hold three or four rows. These types lower to
LLVM's portable vector instructions instead, so the sums stay in registers on any processor.

Arithmetic and comparisons work lane by lane, and a scalar on the right is copied to every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

#: Also for a constant that reaches a helper: Numba would compile that again for a literal.
i64: Any = np.int64
_REALS = (types.float32, types.float64)


class Vector(types.Type):
    """The Numba type of `lanes` numbers or booleans that are computed on together."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _width(lanes: Any) -> int:
    return lanes.lanes if isinstance(lanes, Vector) else len(lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    blank = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), wanted.lanes)(None))


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Make a binary operator work on vectors; `emit(builder, a, b, dtype)` gives its code."""

    @type_callable(function)
    def _type(_context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
                return Vector(types.boolean, a.lanes) if compares else a
            return None

        return typer

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, other = signature.args
        b = _as_vector(context, builder, args[1], other, vector)
        return emit(builder, args[0], b, vector.dtype)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b, dtype: getattr(builder, "f" * (dtype in _REALS) + name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    """Integers are compared as unsigned."""
    return lambda builder, a, b, dtype: (
        builder.fcmp_ordered if dtype in _REALS else builder.icmp_unsigned
    )(sign, a, b)


_define(operator.rshift, lambda to, a, b, dtype: (to.ashr if dtype.signed else to.lshr)(a, b))
for _function, _name in [
    (operator.add, "add"),
    (operator.sub, "sub"),
    (operator.mul, "mul"),
    (operator.truediv, "div"),
    (operator.and_, "and_"),
    (operator.or_, "or_"),
    (operator.xor, "xor"),
]:
    _define(_function, _arithmetic(_name))
for _function, _name in [
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
]:
    _define(_function, _comparison(_name), compares=True)


@overload(len, jit_options={"forceinline": True}, strict=False)
def _length(vector: Any) -> Any:
    if not isinstance(vector, Vector):
        return None
    lanes = vector.lanes
    return lambda vector: lanes


def by_dtype(for_bytes: Any, for_floats: Any, dtype_of: Callable[..., Any]) -> Any:
    """One of two helpers, chosen by `dtype_of` its arguments' types. The other is not compiled."""

    def either(*_args: Any) -> Any: ...

    @overload(either, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)
    def _choose(*args: Any) -> Any:
        return for_bytes if dtype_of(*args) == types.uint8 else for_floats

    return either


@intrinsic
def no_unrolling(_typing: Any) -> Any:
    """Keep the calling function's loops as written. Most run a few times, so set-up never pays."""

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def pointer(_typing: Any, array: Any, dtype: Any) -> Any:
    """A C-contiguous array's memory, or a pointer, as `dtype`: no bounds or reference counts."""
    result = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = (
            args[0]
            if isinstance(array, types.CPointer)
            else context.make_array(array)(context, builder, args[0]).data
        )
        return builder.bitcast(data, context.get_value_type(result))

    return result(array, dtype), emit


@intrinsic
def advance(_typing: Any, start: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return start(start, types.intp), lambda _c, builder, _s, args: builder.gep(args[0], [args[1]])


@intrinsic
def locate(_typing: Any, start: Any, eightfold: Any, width: Any) -> Any:
    """`advance(start, eightfold // 8 * width)`, for rows of a multiple of 8 bytes.

    A processor scales an index by up to 8 for free, so this reaches a cache line without a shift.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = args[2].type
        words = builder.lshr(builder.mul(args[2], whole(start.dtype.bitwidth)), whole(6))
        memory = builder.bitcast(args[0], cgutils.voidptr_t)
        return builder.bitcast(builder.gep(memory, [builder.mul(args[1], words)]), args[0].type)

    return start(start, types.intp, types.intp), emit


@intrinsic
def poll(_typing: Any, flag: Any) -> Any:
    """Read a byte that another thread may set; the compiler may not reuse an earlier reading."""
    return types.uint8(flag), lambda _c, builder, _s, a: builder.load_atomic(a[0], "monotonic", 1)


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Ask for `address` to be brought into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(args[0], cgutils.voidptr_t), *map(word, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(address), emit


@intrinsic
def load(_typing: Any, start: Any, offset: Any, lanes: Any) -> Any:
    """The vector at `start[offset]`, as wide as the tuple or vector `lanes`."""
    result = Vector(start.dtype, _width(lanes))

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        return builder.load(address, align=1, typ=kind)

    return result(start, types.intp, lanes), emit


@intrinsic
def store(_typing: Any, start: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` from `start[offset]` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], address, align=1)
        return context.get_dummy_value()

    return types.none(start, types.intp, vector), emit


@intrinsic
def fill(_typing: Any, value: Any, like: Any) -> Any:
    """`value` in each lane of a vector as wide as the tuple or vector `like`."""
    result = Vector(types.unliteral(value), _width(like))

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], result.dtype, result)

    return result(result.dtype, like), emit


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes where `mask` holds, else `other`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(
            args[0], args[1], _as_vector(context, builder, args[2], other, chosen)
        )

    return chosen(mask, chosen, other), emit


@intrinsic
def convert(_typing: Any, vector: Any, like: Any) -> Any:
    """Integer lanes, which must fit an int32, as the number type of `like`."""
    result = Vector(like.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        widen = builder.sext if vector.dtype.signed else builder.zext
        words = widen(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
        narrow = builder.trunc if isinstance(like.dtype, types.Integer) else builder.sitofp
        return narrow(words, context.get_value_type(result))

    return result(vector, like), emit


@intrinsic
def view(_typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of `dtype`. Those of non-negative floats sort as the numbers do."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda c, b, _s, a: b.bitcast(a[0], c.get_value_type(result))


@intrinsic
def lane(_typing: Any, vector: Any, index: Any) -> Any:
    """`vector[index]`."""
    return vector.dtype(vector, types.intp), lambda _c, builder, _s, a: builder.extract_element(*a)


@intrinsic
def interleave(_typing: Any, even: Any, odd: Any, lanes: Any) -> Any:
    """A vector as wide as the tuple or vector `lanes`, filled from `even` and `odd` in turn."""
    picks = [i // 2 + i % 2 * even.lanes for i in range(_width(lanes))]
    mask = ir.VectorType(ir.IntType(32), len(picks))(picks)
    result = Vector(even.dtype, len(picks))
    return result(even, odd, lanes), lambda _c, to, _s, args: to.shuffle_vector(*args[:2], mask)


@intrinsic
def largest(_typing: Any, vector: Any) -> Any:
    """The largest of a vector's uint32 lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [args[0].type])
        name = f"llvm.vector.reduce.umax.v{vector.lanes}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return types.uint32(vector), emit


@intrinsic
def mask_bits(_typing: Any, mask: Any) -> Any:
    """A mask of 64 lanes as an int64, the first lane in the lowest bit."""
    return types.int64(mask), lambda _c, builder, _s, a: builder.bitcast(a[0], ir.IntType(64))


@intrinsic
def count_ones(_typing: Any, bits: Any) -> Any:
    """How many of an int64's bits are set."""
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def lowest_one(_typing: Any, bits: Any) -> Any:
    """The place of an int64's lowest set bit, or 64."""
    return types.int64(types.int64), lambda _c, to, _s, a: to.cttz(a[0], cgutils.false_bit)


@intrinsic
def without_lowest(_typing: Any, bits: Any) -> Any:
    """`bits & (bits - 1)`. Numba's own subtraction is undefined for the sign bit alone."""
    one = ir.IntType(64)(1)
    return types.int64(types.int64), lambda _c, to, _s, a: to.and_(a[0], to.sub(a[0], one))
