"""Vectors of floats that stay in registers. LLVM splits each into whatever the processor has: AVX-512, AVX2 or NEON.

Numba vectorises simple loops by itself, but keeps their sums in memory, which halves the speed of a matrix product.
Any array of 4-byte numbers can be loaded. No index is checked.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
#: What an intrinsic returns: its signature, and the function that writes its instructions
Typed = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Vector({width})")
        self.width = width


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, *indices: Any) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


def _read(builder: Any, address: Any, width: int) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(_FLOAT, width).as_pointer()), align=4)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


@intrinsic(prefer_literal=True)
def zeros(typing: Any, width: Any) -> Typed:
    """Return a vector of zeros. `width` must be a constant."""
    vector = Vector(width.literal_value)
    return vector(width), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def width_of(typing: Any, vector: Vector) -> Typed:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.width)


@intrinsic
def load(typing: Any, like: Vector, array: Any, row: Any, column: Any) -> Typed:
    """Return `array[row, column : column + width]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _address(context, builder, array, *args[1:]), like.width)

    return like(like, array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, vector: Vector, array: Any, row: Any, column: Any) -> Typed:
    """Set `array[row, column : column + width]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _write(builder, _address(context, builder, array, *args[1:]), args[0])

    return types.void(vector, array, types.intp, types.intp), emit


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Typed:
    """Start bringing `array[row, column]` into the cache. Past the array's end it does nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def add_scaled(typing: Any, total: Vector, scale: Any, vector: Vector) -> Typed:
    """Return `total + scale * vector`. `scale` is a number or a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scales = args[1]
        if scale != total:
            scales = builder.insert_element(args[0], scales, _INT(0))
            scales = _shuffle(builder, scales, scales, [0] * total.width)
        return builder.fadd(args[0], builder.fmul(scales, args[2], flags=["contract"]), flags=["contract"])

    return total(total, scale if scale == total else types.float32, vector), emit


@intrinsic
def nonzero_bits(typing: Any, vector: Vector) -> Typed:
    """Return an integer whose bit i says that element i is not 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], context.get_constant_null(vector))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector), emit


@intrinsic
def stir(typing: Any, digest: Vector, vector: Vector) -> Typed:
    """Return a hash, element by element, of the bits of both."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_INT, digest.width)
        total = builder.add(*(builder.bitcast(each, kind) for each in args))
        total = builder.xor(total, builder.lshr(total, kind([15] * digest.width)))
        factors = [0x2C1B3C6D + 0x0F3A5C46 * i for i in range(digest.width)]  # odd, and another for each element
        return builder.bitcast(builder.mul(total, kind(factors)), args[0].type)

    return digest(digest, vector), emit


@intrinsic
def fold(typing: Any, vector: Vector) -> Typed:
    """Return the sum of the elements' bits as integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = builder.bitcast(args[0], ir.VectorType(_INT, vector.width))
        return reduce(builder.add, (builder.extract_element(integers, _INT(i)) for i in range(vector.width)))

    return types.uint32(vector), emit


@intrinsic
def same_bits(typing: Any, first: Vector, second: Vector) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("==", *(builder.bitcast(each, ir.IntType(32 * first.width)) for each in args))

    return types.boolean(first, second), emit


@intrinsic
def floats_at(typing: Any, address: Any) -> Typed:
    """Return an integer as a pointer for `numba.carray`."""
    pointer = types.CPointer(types.float32)
    return pointer(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], _FLOAT.as_pointer())


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Typed:
    """Return the position of the lowest bit that is set. There must be one."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def transpose_8x8(typing: Any, source: Any, row: Any, column: Any, out: Any, out_row: Any, out_column: Any) -> Typed:
    """Copy the 8x8 block at `source[row, column]`, transposed, to `out[out_row, out_column]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def addresses(array_type: Any, array: Any, row: Any, column: Any) -> list[Any]:
            return [
                _address(context, builder, array_type, array, builder.add(row, row.type(i)), column) for i in range(8)
            ]

        rows = [_read(builder, address, 8) for address in addresses(source, *args[:3])]
        for size in (4, 2, 1):  # swap the off-diagonal corners of ever smaller squares
            low = [i + 8 - size if i & size else i for i in range(8)]
            for i in (i for i in range(8) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = (_shuffle(builder, *pair, [j + shift for j in low]) for shift in (0, size))
        for address, vector in zip(addresses(out, *args[3:]), rows, strict=True):
            _write(builder, address, vector)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit
