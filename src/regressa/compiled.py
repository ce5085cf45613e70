"""How kernels are compiled with Numba, and the two low-level operations that they need."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.extending import intrinsic

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(arguments: str, *, reorder: bool = True) -> Callable[[Kernel], Kernel]:
    """Compile at import, for these argument types, without the GIL. `reorder` lets sums be vectorised."""
    flags = {"contract", "reassoc"} if reorder else {"contract"}

    def decorate(function: Kernel) -> Kernel:
        kernel = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
        try:
            kernel.enable_caching()
        except RuntimeError:  # no cache folder is writable, so each process compiles for itself
            pass
        kernel.compile(f"({arguments},)")
        kernel.disable_compile()
        return kernel

    return decorate


def inlined(function: Kernel) -> Kernel:
    """A helper that is compiled as part of each kernel that calls it."""
    return numba.njit(inline="always")(function)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    signature = numba.types.CPointer(numba.float64)(address)
    return signature, lambda _, builder, __, values: builder.inttoptr(values[0], ir.DoubleType().as_pointer())


@inlined
def floats_at(address: int, start: int, count: int) -> Any:
    """A view of memory that the caller keeps alive."""
    return numba.carray(_pointer(address + 8 * start), count)


@intrinsic
def add_eight(_: Any, target: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
    """target.flat[at : at + 8] += factor * source.flat[start : start + 8], as one vector operation.

    LLVM's loop vectoriser leaves so short a loop scalar, and Numba turns its straight-line vectoriser off.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        eight, lane = ir.VectorType(ir.DoubleType(), 8), ir.IntType(32)

        def place(argument: int) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.bitcast(builder.gep(array.data, [values[argument + 1]]), eight.as_pointer())

        single = builder.insert_element(ir.Constant(eight, None), values[4], lane(0))
        repeated = builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(lane, 8), None))
        scaled = builder.fmul(repeated, builder.load(place(2), align=8))
        builder.store(builder.fadd(builder.load(place(0), align=8), scaled), place(0), align=8)

    return numba.void(target, numba.intp, source, numba.intp, numba.float64), generate
