"""Compiles declared signatures ahead of time, for machines other than this one."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.kernels import cache, cpus, launch
from aliquot.kernels.compiler.client import compile_for
from aliquot.kernels.compiler.program import Program
from aliquot.kernels.errors import KernelError
from aliquot.kernels.launch import Kernel
from aliquot.kernels.types import Variant
from aliquot.support.errors import AliquotError, InputError


class Built(NamedTuple):
    kernel: str
    signature: str
    target: str
    compiled: bool  # False if the folder already had it


def import_kernels(name: str) -> list[Kernel]:
    """Import a file or a module, and return the kernels that it, or anything it imports, makes or holds."""
    made: list[Kernel] = []
    launch.collecting.append(made)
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
    held = [value for value in vars(module).values() if isinstance(value, Kernel)]
    return list(dict.fromkeys(made + held))


def _import_file(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is no Python file. Check the path.")
    sys.path.insert(0, str(path.absolute().parent))  # as when it is run
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def build(
    kernels: Sequence[Kernel], folder: Path, *, cpu: str | None = None, gpus: Sequence[int] = ()
) -> Iterator[Built]:
    """Compile into `folder`. `cpu` is a level such as x86-64-v3, and `gpus` are numbers such as 80 for sm_80."""
    level = cpus.level(cpu or cpus.PORTABLE)
    seen = set()
    for kernel in kernels:
        for variant in kernel.declared():
            for program, target, options in _compilations(kernel, variant, level, gpus):
                key = (program.digest(), target)
                if key not in seen:
                    seen.add(key)
                    yield _build_one(program, target, options, folder)


def _compilations(
    kernel: Kernel, variant: Variant, level: cpus.CpuTarget, gpus: Sequence[int]
) -> list[tuple[Program, str, dict[str, Any]]]:
    """Return for each target the program, the target's name and the compiler's options."""
    compilations = [(kernel.translate(variant, "cpu"), level.target, level._asdict())]
    if gpus:
        program = kernel.translate(variant, "cuda")
        for architecture in gpus:
            options = {"architecture": architecture, "threads": prod(variant.group)}
            compilations.append((program, f"sm_{architecture}", options))
    return compilations


def _build_one(program: Program, target: str, options: dict[str, Any], folder: Path) -> Built:
    # A GPU's file also names its toolkit, as in sm_80.cuda12, and so is never found here. It is made again, since
    # the toolkit may be another now.
    found = cache.find(program, [folder], choose=lambda _: [target])
    binary = found or compile_for(program, **options)
    if binary.target.partition(".")[0] != target:
        raise KernelError(f"this CUDA toolkit has no {target}. The nearest is {binary.target}.")
    if not found:
        try:
            cache.store(program, binary, folder)
        except OSError as error:
            raise AliquotError(f"{folder} can't be written: {error.strerror}.") from None
    signature = ", ".join(map(str, program.variant.arguments))
    return Built(program.name, signature, binary.target, compiled=not found)
