"""How kernels are compiled with Numba, and the two low-level operations that they need."""

from collections.abc import Callable
from contextlib import suppress
from inspect import getfile
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic
from xxhash import xxh32_hexdigest

from regressa import progress

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(arguments: str) -> Callable[[Kernel], Kernel]:
    """Compile at import, for these argument types, to run without the GIL."""

    def decorate(function: Kernel) -> Kernel:
        # Numba's cache watches the kernel's own file only, so the name carries a digest of its helpers' files.
        own = getfile(function)
        used = sorted(_files_behind(function, {__file__, own}) - {own})
        function.__qualname__ += "_" + xxh32_hexdigest(b"".join(Path(name).read_bytes() for name in used))
        kernel = numba.njit(nogil=True, fastmath={"contract"}, error_model="numpy")(function)
        with suppress(RuntimeError):  # no cache folder is writable, so each process compiles for itself
            kernel.enable_caching()
        with event.install_listener("numba:compile", _Notice()):
            kernel.compile(f"({arguments},)")
        kernel.disable_compile()
        return kernel

    return decorate


class _Notice(event.Listener):
    """Numba tells it of real compilations, and not of loads from the cache."""

    def on_start(self, _: Any) -> None:
        progress.compiling.set()

    def on_end(self, _: Any) -> None:
        progress.compiling.clear()


def _files_behind(function: Any, found: set[str]) -> set[str]:
    """Of its module's helpers and intrinsics, and of theirs."""
    for value in function.__globals__.values():
        plain = (
            value.py_func
            if numba.extending.is_jitted(value)
            else value.__wrapped__
            if type(value) is type(_pointer)
            else None
        )
        if plain and getfile(plain) not in found:
            found.add(getfile(plain))
            _files_behind(plain, found)
    return found


def helper(function: Kernel, reorder: bool = False, fused: bool = True) -> Kernel:
    """A function that only kernels call. It is cached as part of them."""
    flags = {"contract", "reassoc"} if reorder else {"contract"} if fused else set()
    return numba.njit(fastmath=flags, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def summing(function: Kernel) -> Kernel:
    """A helper whose sums may be taken in another order, though always the same one, so that they vectorise."""
    return helper(function, reorder=True)


@intrinsic
def _pointer(_: Any, address: Any, kind: Any) -> Any:
    result = numba.types.CPointer(kind.instance_type)
    return result(address, kind), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(result)
    )


@numba.njit(inline="always")
def view(address: int, count: int, kind: Any) -> Any:
    """An array over memory that the caller keeps alive."""
    return numba.carray(_pointer(address, kind), count)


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
