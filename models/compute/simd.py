"""A 16-lane float32 vector for Numba, with ordinary operators.

Numba's loop vectoriser gives up on tree walks, so kernels say outright what runs in lanes. LLVM maps a vector to one
AVX-512 register, two AVX2 or four NEON registers. A scalar beside a vector is repeated in every lane. Offsets count
elements of the flattened array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16

_I32 = ir.IntType(32)
_FLOATS, _INTS, _MASK = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), _I32, ir.IntType(1)))
_FUSABLE = ("contract", "nsz")


class _Floats(types.Type):
    vector = _FLOATS


class _Mask(types.Type):
    vector = _MASK


@register_model(_Floats)
@register_model(_Mask)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.vector)


floats, mask = _Floats("float32x16"), _Mask("boolx16")


def _repeat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(single, single, _INTS([0] * LANES))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind in (floats, mask):
        return value
    return _repeat(builder, context.cast(builder, value, kind, types.float32))


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), values)


def _operator(function: Any, result: Any, emit: Callable[..., Any], operands: list[tuple[Any, ...]]) -> None:
    def matches(given: tuple[Any, ...], wanted: tuple[Any, ...]) -> bool:
        return len(given) == len(wanted) and all(map(isinstance, given, wanted))

    def typer(a: Any, b: Any = None) -> Any:
        return result if any(matches((a,) if b is None else (a, b), wanted) for wanted in operands) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    type_callable(function)(lambda context: typer)
    for wanted in operands:
        lower_builtin(function, *wanted)(lower)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greatest(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


_PAIRS: list[tuple[Any, ...]] = [(_Floats, _Floats), (_Floats, types.Number), (types.Number, _Floats)]
_operator(operator.add, floats, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE), _PAIRS)
_operator(operator.sub, floats, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE), _PAIRS)
_operator(operator.mul, floats, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE), _PAIRS)
_operator(operator.truediv, floats, lambda builder, a, b: builder.fdiv(a, b), _PAIRS)
_operator(min, floats, _least, _PAIRS)
_operator(max, floats, _greatest, _PAIRS)
_operator(abs, floats, lambda builder, a: _llvm(builder, "fabs.v16f32", _FLOATS, a), [(_Floats,)])
_operator(operator.neg, floats, lambda builder, a: builder.fneg(a), [(_Floats,)])
_operator(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _PAIRS)
_operator(operator.le, mask, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _PAIRS)
_operator(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _PAIRS)
_operator(operator.ge, mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), _PAIRS)
_operator(operator.and_, mask, lambda builder, a, b: builder.and_(a, b), [(_Mask, _Mask)])


def _primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(site, *operands)` into a function for kernels. Each operand is a (value, Numba type) pair."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(_Site(context, builder), *zip(values, signature.args, strict=True))

        def token(*operands: Any) -> Any:
            raise TypeError(f"{emit.__name__} runs only inside compiled code")

        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None, e: Any = None) -> Any:
            return a.dtype if result is None else result

        token.__doc__ = emit.__doc__
        type_callable(token)(lambda context: typer)
        lower_builtin(token, types.VarArg(types.Any))(lower)
        return token

    return wrap


class _Site:
    """The place in a kernel where instructions are being emitted."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def number(self, operand: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, *operand, kind)

    def widen(self, operand: Any) -> Any:
        return _widen(self.context, self.builder, *operand)

    def address(self, array: Any, offset: Any, pointee: Any = None) -> Any:
        data = self.context.make_array(array[1])(self.context, self.builder, array[0]).data
        address = self.builder.gep(data, [self.number(offset, types.intp)])
        return address if pointee is None else self.builder.bitcast(address, pointee.as_pointer())

    def bits(self, lanes: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(64))

    def fold(self, vector: Any, combine: Callable[..., Any]) -> Any:
        for step in (8, 4, 2, 1):
            swapped = self.builder.shuffle_vector(vector, vector, _INTS([lane ^ step for lane in range(LANES)]))
            vector = combine(self.builder, vector, swapped)
        return self.builder.extract_element(vector, _I32(0))


@_primitive(None)
def item(site: _Site, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""
    return site.builder.load(site.address(array, offset))


@_primitive(floats)
def load(site: _Site, array: Any, offset: Any) -> Any:
    """Sixteen consecutive 32-bit elements. Integers come as their bits: they may be selected and stored."""
    return site.builder.load(site.address(array, offset, _FLOATS), align=4)


@_primitive(types.none)
def store(site: _Site, array: Any, offset: Any, vector: Any) -> Any:
    """Write sixteen consecutive 32-bit elements."""
    site.builder.store(site.widen(vector), site.address(array, offset, _FLOATS), align=4)
    return site.context.get_dummy_value()


@_primitive(floats)
def splat(site: _Site, value: Any) -> Any:
    """The number in every lane."""
    return site.widen(value)


@_primitive(floats)
def select(site: _Site, chosen: Any, a: Any, b: Any) -> Any:
    """`a` in the chosen lanes and `b` in the others."""
    return site.builder.select(chosen[0], site.widen(a), site.widen(b))


@_primitive(types.int64)
def bits(site: _Site, chosen: Any) -> Any:
    """The mask as an integer, lane 0 lowest."""
    return site.bits(chosen[0])


@_primitive(mask)
def lanes_of(site: _Site, number: Any) -> Any:
    """The inverse of `bits`."""
    return site.builder.bitcast(site.number(number, types.uint16), _MASK)


@_primitive(types.int64)
def lowest_bit(site: _Site, number: Any) -> Any:
    """The position of the lowest set bit."""
    return _llvm(site.builder, "cttz.i64", ir.IntType(64), site.number(number, types.int64), ir.IntType(1)(0))


@_primitive(types.int64)
def bit_count(site: _Site, number: Any) -> Any:
    """The number of set bits."""
    return site.builder.ctpop(site.number(number, types.int64))


@_primitive(types.float32)
def lane_min(site: _Site, vector: Any) -> Any:
    """The least lane."""
    return site.fold(vector[0], _least)


@_primitive(types.float32)
def lane_max(site: _Site, vector: Any) -> Any:
    """The greatest lane."""
    return site.fold(vector[0], _greatest)


@_primitive(types.float32)
def lane_sum(site: _Site, vector: Any) -> Any:
    """The lanes' sum, in a fixed order."""
    return site.fold(vector[0], lambda builder, a, b: builder.fadd(a, b))


@_primitive(mask)
def flagged(site: _Site, flags: Any, offset: Any, flag: Any) -> Any:
    """Which of sixteen consecutive int32 elements share a bit with `flag`."""
    builder = site.builder
    values = builder.load(site.address(flags, offset, _INTS), align=4)
    return builder.icmp_unsigned(
        "!=", builder.and_(values, _repeat(builder, site.number(flag, types.int32))), _INTS(None)
    )
