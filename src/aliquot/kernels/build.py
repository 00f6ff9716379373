"""Compiles declared signatures ahead of time, for machines other than this one."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

from aliquot.kernels import cache, cpus, launch
from aliquot.kernels.compiler.client import compile_for
from aliquot.kernels.errors import KernelError
from aliquot.kernels.launch import Kernel
from aliquot.support.errors import AliquotError, InputError


class Built(NamedTuple):
    kernel: str
    signature: str
    target: str
    compiled: bool  # False if the folder already had it


def import_kernels(name: str) -> list[Kernel]:
    """Those that are made while a file or a module is imported, by it or by what it imports."""
    launch.collecting.append(made := list[Kernel]())
    try:
        if name.endswith(".py") or "/" in name:
            module = _import_file(Path(name))
        else:
            sys.path.append("")
            module = importlib.import_module(name)
    except AliquotError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)[1:]
            if Path(frame.filename).is_file() and frame.filename != __file__ and "importlib" not in frame.filename
        ]
        where = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        raise InputError(f"{name} can't be imported: {where}{type(error).__name__}: {error}") from None
    finally:
        launch.collecting.pop()
    return list(dict.fromkeys(made + [value for value in vars(module).values() if isinstance(value, Kernel)]))


def _import_file(path: Path) -> object:
    if not path.is_file() or not (spec := importlib.util.spec_from_file_location(path.stem, path)) or not spec.loader:
        raise InputError(f"{path} is no Python file. Check the path.")
    sys.path.insert(0, str(path.absolute().parent))  # as when it is run
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def build(
    kernels: Sequence[Kernel], folder: Path, *, cpu: str | None = None, gpus: Sequence[int] = ()
) -> Iterator[Built]:
    """`cpu` is a level such as x86-64-v3, and `gpus` are numbers such as 80 for sm_80."""
    level, seen = cpus.level(cpu or cpus.PORTABLE), set()
    for kernel in kernels:
        for variant in kernel.declared():
            jobs = [(kernel.translate(variant, "cpu"), level.target, level._asdict())]
            if gpus:
                program = kernel.translate(variant, "cuda")
                jobs += [(program, f"sm_{n}", {"architecture": n, "threads": prod(variant.group)}) for n in gpus]
            for program, target, options in jobs:
                if (key := (program.digest(), target)) in seen:
                    continue
                seen.add(key)
                # A GPU's code is always made again, since the toolkit may be another now.
                found = cache.find(program, [folder], partial(filter, target.__eq__))
                binary = found or compile_for(program, **options)
                if binary.target.partition(".")[0] != target:
                    raise KernelError(f"this CUDA toolkit has no {target}. The nearest is {binary.target}.")
                try:
                    if not found:
                        cache.store(program, binary, folder)
                except OSError as error:
                    raise AliquotError(f"{folder} can't be written: {error.strerror}.") from None
                yield Built(kernel.name, ", ".join(map(str, variant.arguments)), binary.target, not found)
