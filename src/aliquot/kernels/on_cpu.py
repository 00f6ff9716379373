"""Loads a kernel's object file, and runs it on the threads of native/threads/pool.c."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from math import prod
from typing import Any

from aliquot.kernels import cache, cpus
from aliquot.kernels.arguments import Packer, group_counts
from aliquot.kernels.compiler.client import compile_for
from aliquot.kernels.compiler.program import Program
from aliquot.kernels.errors import KernelError, KernelIndexError
from aliquot.support.errors import install_advice
from aliquot.support.native import NATIVE_DIR

_MOST_CHUNK_ITEMS = 2**20  # Ctrl-C is seen only between chunks.
_loading = threading.Lock()


class _Launch(ctypes.Structure):
    """The struct that pool.c takes."""

    _fields_ = (
        ("span", ctypes.c_void_p),
        ("packed", ctypes.c_char_p),
        ("total", ctypes.c_int64),
        ("longest_chunk", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("failed", ctypes.c_int64),
        ("fault", ctypes.c_int64 * 6),  # a check's number, two figures for its message, and the item
        ("own", ctypes.c_int64 * 4),
    )


@functools.cache
def _pool() -> ctypes.CDLL:
    return ctypes.CDLL(str(NATIVE_DIR / "libaliquot-threads.so"))


class CpuKernel:
    def __init__(self, program: Program) -> None:
        try:
            import llvmlite.binding as llvm
        except ImportError:
            raise KernelError(f"llvmlite is not installed. {install_advice('kernels')}") from None
        self.program = program
        self._packer = Packer(program.stored, trailing=len(program.variant.group))
        build = functools.partial(compile_for, program, **cpus.native()._asdict())
        binary = cache.obtain(program, "this CPU", lambda _: cpus.runnable(), build)
        with _loading:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            llvm.load_library_permanently("libm.so.6")
            machine = llvm.Target.from_default_triple().create_target_machine()
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary.image))
            self._engine.finalize_object()
            self._span = self._engine.get_function_address(binary.entry)
        self._longest_chunk = _MOST_CHUNK_ITEMS // prod(program.variant.group) if program.grouped else _MOST_CHUNK_ITEMS

    def launch(self, leaves: Sequence[Any], sizes: tuple[int, ...], threads: int | None) -> None:
        units = sizes  # what threads share out: items, or whole groups
        if self.program.grouped:
            units = group_counts(sizes, self.program.variant.group)
        packed = self._packer.pack(leaves, sizes)
        pool = _pool()
        launch = _Launch(self._span, packed, prod(units), self._longest_chunk, threads or cpus.thread_count())
        pointer = ctypes.byref(launch)
        try:
            while not pool.aliquot_run(pointer):
                pass
        except BaseException:
            pool.aliquot_end(pointer)
            raise
        if launch.failed:
            raise self._explain(*launch.fault)

    def _explain(self, check: int, first: int, second: int, *item: int) -> KernelError:
        if not check:
            return KernelError(f"{self.program.name} called range() with a step of 0.")
        place, message = self.program.checks[check - 1]
        item = item[: len(self.program.variant.group)]
        index = item[0] if len(item) == 1 else item
        text = place.explain(f"{message.format(first, second)} (item {index}).")
        return KernelIndexError(text) if message.startswith("index") else KernelError(text)
