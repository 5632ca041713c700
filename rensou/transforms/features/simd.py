"""SIMD vector types for numba, whose auto-vectoriser does not keep a block of accumulators in registers.

A vector has LANES 32-bit elements and fills one register. A panel has PANEL_WIDTH elements, and LLVM splits it over
several registers. Indices are flat element offsets into a contiguous array of any shape, and are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic, models, overload, register_model

_CPU_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_HAS_AVX512 = "+avx512bw" in _CPU_FEATURES
_HAS_VNNI = ("+avx512vnni" if _HAS_AVX512 else "+avxvnni") in _CPU_FEATURES
# x86 multiplies int16 pairs at twice the rate of float32. Arm's NEON has no such gain.
HAS_INT16_PAIRS = "+avx2" in _CPU_FEATURES
LANES = 16 if _HAS_AVX512 else 8
# Four panels of sums and two of weights must fit the registers: 32 of 16 lanes, 16 of 8 (AVX2) or 32 of 4 (NEON).
PANEL_WIDTH = 64 if _HAS_AVX512 else 16

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
_ROUNDING_CONSTANT = 1.5 * 2**23  # adding it to a float32 leaves the nearest integer in the low bits


class SimdVector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"SimdVector({dtype}, {width})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: SimdVector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.width))


def _get_vector_type(*argument_types: Any) -> Any:
    return next((value_type for value_type in argument_types if isinstance(value_type, SimdVector)), None)


def _define_intrinsic(return_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit_ir(builder, *values)` a numba intrinsic. `return_type` maps its argument types to its result type.

    Arrays are passed as data pointers, and float scalars are broadcast to the width of the vector arguments.
    """

    def decorate(emit_ir: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = []
            for value_type, value in zip(signature.args, values, strict=True):
                if isinstance(value_type, types.Array):
                    value = context.make_array(value_type)(context, builder, value).data
                elif isinstance(value_type, types.Float):
                    scalar = context.cast(builder, value, value_type, types.float32)
                    value = _broadcast_scalar(builder, scalar, _get_vector_type(*signature.args).width)
                operands.append(value)
            return emit_ir(builder, *operands)

        def resolve_types(*argument_types: Any) -> Any:
            return return_type(*argument_types)(*argument_types), generate_code

        typing_functions = {  # numba requires a fixed parameter count
            1: lambda _, a: resolve_types(a),
            2: lambda _, a, b: resolve_types(a, b),
            3: lambda _, a, b, c: resolve_types(a, b, c),
            5: lambda _, a, b, c, d, e: resolve_types(a, b, c, d, e),
        }
        return intrinsic(typing_functions[emit_ir.__code__.co_argcount - 1])

    return decorate


def _shuffle_vectors(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _broadcast_scalar(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
    return _shuffle_vectors(builder, single, single, [0] * width)


def _split_vector(builder: Any, vector: Any) -> tuple[Any, Any]:
    lanes = range(vector.type.count)
    middle = len(lanes) // 2
    low = _shuffle_vectors(builder, vector, vector, lanes[:middle])
    high = _shuffle_vectors(builder, vector, vector, lanes[middle:])
    return low, high


def _call_intrinsic(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def _get_pointer(builder: Any, data: Any, index: Any, value_type: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), value_type.as_pointer())


def _cast_to_int16(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(_I16, 2 * words.type.count))


def _define_load(width: int) -> Any:
    return _define_intrinsic(lambda array, _: SimdVector(array.dtype, width))(
        lambda builder, data, index: builder.load(
            _get_pointer(builder, data, index, ir.VectorType(data.type.pointee, width)), align=4
        )
    )


load_vector, load_panel = _define_load(LANES), _define_load(PANEL_WIDTH)


@_define_intrinsic(lambda array: SimdVector(array.dtype, LANES))
def create_zeros(builder: Any, data: Any) -> Any:
    """Return a zero vector with the array's element type."""
    return ir.VectorType(data.type.pointee, LANES)(None)


@_define_intrinsic(lambda array, _: SimdVector(array.dtype, PANEL_WIDTH))
def load_broadcast(builder: Any, data: Any, index: Any) -> Any:
    """Load the element at `index` into every lane of a panel."""
    return _broadcast_scalar(builder, builder.load(builder.gep(data, [index])), PANEL_WIDTH)


@_define_intrinsic(lambda *_: types.void)
def store_vector(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _get_pointer(builder, data, index, vector.type), align=4)


@_define_intrinsic(lambda *_: types.void)
def prefetch_l2(builder: Any, data: Any, index: Any) -> None:
    """Prefetch the element at `index` into the L2 cache. An out-of-bounds index does not fault."""
    read_access, l2_locality, data_cache = _I32(0), _I32(2), _I32(1)
    address = _get_pointer(builder, data, index, ir.IntType(8))
    _call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), address, read_access, l2_locality, data_cache)


@_define_intrinsic(lambda array, *_: SimdVector(array.dtype, LANES))
def pack_words(builder: Any, data: Any, low: Any, high: Any) -> Any:
    """Return words of the array's element type: `low` for float32, or `low` and `high` as rounded int16 pairs."""
    if data.type.pointee == _F32:
        return low
    rounding_constant = _broadcast_scalar(builder, _F32(_ROUNDING_CONSTANT), LANES)
    low, high = (
        _cast_to_int16(builder, builder.fadd(half, rounding_constant, flags=["contract"])) for half in (low, high)
    )
    lanes = [lane + offset for lane in range(0, 2 * LANES, 2) for offset in (0, 2 * LANES)]
    return builder.bitcast(_shuffle_vectors(builder, low, high, lanes), ir.VectorType(_I32, LANES))


def _multiply_add(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Return sums + left × right. An int32 lane holds two int16 values and contributes the sum of both products."""
    if sums.type.element == _F32:
        return _call_intrinsic(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, left, right, sums)
    if sums.type.count > LANES:
        halves = zip(*(_split_vector(builder, vector) for vector in (sums, left, right)), strict=True)
        low, high = (_multiply_add(builder, *half) for half in halves)
        return _shuffle_vectors(builder, low, high, range(sums.type.count))
    if _HAS_VNNI:  # sums never saturate, but LLVM splits the non-saturating instruction in two on Intel CPUs
        return _call_intrinsic(builder, f"llvm.x86.avx512.vpdpwssds.{32 * LANES}", sums.type, sums, left, right)
    name = "llvm.x86.avx512.pmaddw.d.512" if _HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
    pairs = (_cast_to_int16(builder, vector) for vector in (left, right))
    return builder.add(sums, _call_intrinsic(builder, name, sums.type, *pairs))


multiply_add = _define_intrinsic(_get_vector_type)(_multiply_add)


@_define_intrinsic(_get_vector_type)
def accumulate_products(builder: Any, sums: Any, x0: Any, x1: Any, w0: Any, w1: Any) -> Any:
    """Return sums + x0 × w0 + x1 × w1 + offset(x0, x1) + offset(w0, w1).

    Callers obtain each offset by passing zeros for the other operand pair, and subtract it. The offsets are zero,
    except for int16 without VNNI: Winograd's inner product (x0 + w1) × (x1 + w0) then halves the multiplications,
    which is 15% faster on Zen 3. Sums wrap modulo 2**32, so the corrected result is exact. x + w must fit int16.
    """
    if sums.type.element == _F32 or _HAS_VNNI:
        return _multiply_add(builder, _multiply_add(builder, sums, x0, w0), x1, w1)
    left, right = (
        builder.bitcast(builder.add(_cast_to_int16(builder, x), _cast_to_int16(builder, w)), sums.type)
        for x, w in ((x0, w1), (x1, w0))
    )
    return _multiply_add(builder, sums, left, right)


@_define_intrinsic(lambda vector: SimdVector(types.float32, vector.width))
def convert_to_float(builder: Any, vector: Any) -> Any:
    return vector if vector.type.element == _F32 else builder.sitofp(vector, ir.VectorType(_F32, vector.type.count))


def _add_vectors(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=["contract"]) if left.type.element == _F32 else builder.add(left, right)


def _select_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def emit_ir(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            vector = combine(builder, *_split_vector(builder, vector))
        return builder.extract_element(vector, _I32(0))

    return _define_intrinsic(lambda vector: vector.dtype)(emit_ir)


compute_maximum = _define_intrinsic(_get_vector_type)(_select_maximum)
reduce_sum, reduce_maximum = _define_reduction(_add_vectors), _define_reduction(_select_maximum)


def _define_operator(python_operator: Any, emit_ir: Callable[..., Any]) -> None:
    """Overload `python_operator` for vectors, and for float scalars that are broadcast to vectors."""
    apply_operator = _define_intrinsic(_get_vector_type)(emit_ir)
    overload(python_operator)(lambda a, b: (lambda a, b: apply_operator(a, b)) if _get_vector_type(a, b) else None)


_define_operator(operator.add, _add_vectors)
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
