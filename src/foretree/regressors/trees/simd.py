"""Fixed-width vectors and raw pointers for Numba kernels.

LLVM's own vectoriser keeps a tree node's running sums in memory and pays a set-up cost per loop,
which is most of the time in the many nodes that hold three or four rows. These types lower to
LLVM's portable vector instructions instead, so the sums stay in registers on any processor.

Arithmetic and comparisons work lane by lane, and a scalar on the right is copied to every lane.
Numba's cache does not notice edits to this file: delete `__pycache__` after making one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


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


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    blank = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), wanted.lanes)(None))


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Make a binary operator work on vectors; `emit(builder, a, b, is_float)` gives its code."""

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
        return emit(builder, args[0], b, isinstance(vector.dtype, types.Float))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b, real: getattr(builder, "f" + name if real else name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b, real: (builder.fcmp_ordered if real else builder.icmp_unsigned)(
        sign, a, b
    )


for _function, _name in [
    (operator.add, "add"),
    (operator.sub, "sub"),
    (operator.mul, "mul"),
    (operator.truediv, "div"),
    (operator.and_, "and_"),
    (operator.or_, "or_"),
    (operator.xor, "xor"),
    (operator.rshift, "lshr"),
]:
    _define(_function, _arithmetic(_name))
for _function, _name in [
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
]:
    _define(_function, _comparison(_name), compares=True)


@intrinsic
def pointer(_typing: Any, array: Any, dtype: Any) -> Any:
    """A C-contiguous array's memory as `dtype`: no bounds, negative indices or reference counts."""
    result = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, context.get_value_type(result))

    return result(array, dtype), emit


@intrinsic
def advance(_typing: Any, start: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return start(start, types.intp), lambda _c, builder, _s, args: builder.gep(args[0], [args[1]])


@intrinsic
def poll(_typing: Any, flag: Any) -> Any:
    """Read a byte that another thread may set; the compiler may not reuse an earlier reading."""
    return types.uint8(flag), lambda _c, builder, _s, a: builder.load_atomic(a[0], "monotonic", 1)


@intrinsic
def prefetch(_typing: Any, start: Any, offset: Any) -> Any:
    """Ask for `start[offset]` to be brought into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        word, address = ir.IntType(32), builder.gep(args[0], [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(word, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(start, types.intp), emit


@intrinsic
def load(_typing: Any, start: Any, offset: Any, lanes: Any) -> Any:
    """The vector at `start[offset]`, as wide as the tuple or vector `lanes`."""
    result = Vector(start.dtype, lanes.lanes if isinstance(lanes, Vector) else len(lanes))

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
    """`value` in each lane of a vector as wide as `like`."""
    result = Vector(types.unliteral(value), like.lanes)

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
    """`vector` as the number type of `like`. Integers must be in [0, 2**31); floats truncate."""
    source, target = vector.dtype, like.dtype
    result = Vector(target, vector.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind, value = context.get_value_type(result), args[0]
        words = ir.VectorType(ir.IntType(32), vector.lanes)
        if source == target:
            return value
        if isinstance(source, types.Integer):
            return builder.sitofp(builder.zext(value, words), kind)
        if isinstance(target, types.Integer):
            return builder.trunc(builder.fptosi(value, words), kind)
        return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(
            value, kind
        )

    return result(vector, like), emit


@intrinsic
def bits(_typing: Any, vector: Any) -> Any:
    """The bit patterns of float32 lanes. Those of non-negative numbers sort as the numbers do."""
    result = Vector(types.uint32, vector.lanes)
    return result(vector), lambda c, builder, _s, a: builder.bitcast(a[0], c.get_value_type(result))


@intrinsic
def largest(_typing: Any, vector: Any) -> Any:
    """The largest of a vector's uint32 lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [args[0].type])
        name = f"llvm.vector.reduce.umax.v{vector.lanes}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return types.uint32(vector), emit
