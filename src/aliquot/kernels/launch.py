"""`@kernel`, and what happens at a launch."""

import ast
import inspect
import operator
import os
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from math import prod
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, overload

from aliquot.kernels import language
from aliquot.kernels.arguments import View, fingerprint, type_of
from aliquot.kernels.compiler.program import Options, Program
from aliquot.kernels.compiler.scope import Backend
from aliquot.kernels.compiler.source import Source
from aliquot.kernels.compiler.statements import bind
from aliquot.kernels.cpus import MOST_THREADS
from aliquot.kernels.errors import KernelError, RefusalError, notice
from aliquot.kernels.on_cpu import CpuKernel
from aliquot.kernels.signatures import parse_signature
from aliquot.kernels.types import Type, Variant

if TYPE_CHECKING:
    from aliquot.kernels.on_gpu import GpuKernel

Shape = int | Sequence[int]
Signature = str | Sequence[Any]  # types, or arguments like those of a launch
DEFAULT_GROUPS = {1: (256,), 2: (8, 32), 3: (2, 4, 32)}
_COORDINATES = [name for name in vars(language) if name.endswith(("_index", "_size", "_count"))]
_MOST_ITEMS = 2**60  # in a range
_MOST_GROUP_ITEMS = 1024  # CUDA's limit for a block
_MOST_GROUP_DEPTH = 64  # CUDA's limit along z, which is the first of three axes
_DEBUG = os.environ.get("ALIQUOT_KERNEL_DEBUG", "0") not in ("", "0")
collecting: list[list["Kernel"]] = []  # Each kernel that is made joins these lists, for building ahead of time.


class Kernel:
    """What `@kernel` makes of a function. It is compiled for each combination of argument types, when needed."""

    def __init__(
        self,
        function: Callable[..., None],
        *,
        group: Shape | None = None,
        signatures: str | Sequence[Signature] = (),
        masked: bool = True,
        fastmath: bool = False,
        debug: bool = False,
    ) -> None:
        if not isinstance(function, FunctionType):
            raise KernelError("@kernel goes directly on a function, and its options have names: @kernel(group=64).")
        update_wrapper(self, function)
        self.name = function.__name__
        self._function = function
        self._source = Source(function)
        self._names = list(inspect.signature(function).parameters)
        if function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise KernelError(f"{self.name}: name each parameter, without * or **.")
        self.group = None if group is None else self._checked_group(group)
        self._options = Options(masked, fastmath)
        self._debug = debug
        if isinstance(signatures, str):
            signatures = [signatures]
        self._declared = [self._signature_types(signature) for signature in signatures]
        self._loaded: dict[object, CpuKernel | GpuKernel] = {}
        for made in collecting:
            made.append(self)

    def __call__(self, *arguments: Any, **named: Any) -> NoReturn:
        raise KernelError(f"{self.name} is a kernel. Run it with {self.name}.launch(..., ndrange=n).")

    def __reduce__(self) -> str:
        return self._function.__qualname__  # by name, as a function is

    def launch(
        self,
        *arguments: Any,
        ndrange: Shape,
        group: Shape | None = None,
        debug: bool | None = None,
        threads: int | None = None,
        stream: int | None = None,
        **named: Any,
    ) -> None:
        """Runs the kernel once for each item of `ndrange`, where its arrays are. On a GPU it returns before the end."""
        try:
            leaves: list[Any] = []  # the arguments with their tuples flattened, and each array as a View
            positional = self._positional(arguments, named)
            fingerprints = self._map_arguments(partial(fingerprint, leaves=leaves), positional)
            sizes = self._checked_shape("ndrange", ndrange, least=0)
            if group is None:
                group = self.group or DEFAULT_GROUPS[len(sizes)]
            else:
                group = self._checked_group(group)
            if len(group) != len(sizes):
                raise KernelError(
                    f"{self.name}: its group is {group}, so ndrange needs {len(group)} sizes, not {len(sizes)}."
                )
            if threads is not None and not (isinstance(threads, int) and 0 < threads <= MOST_THREADS):
                raise KernelError(f"{self.name}: threads is {threads!r}. Give a number from 1 to {MOST_THREADS}.")
            if debug is None:
                debug = self._debug or _DEBUG
            views = [leaf for leaf in leaves if type(leaf) is View]
            loaded = self._load(fingerprints, group, debug, views)
            if any(leaves[number].read_only for number in loaded.program.written):
                raise KernelError(f"{self.name} writes to an array that is read-only. Pass a copy.")
            if 0 in sizes:
                return
            if isinstance(loaded, CpuKernel):
                loaded.launch(leaves, sizes, threads)
            else:
                loaded.launch(leaves, sizes, stream)
        except KernelError as error:
            raise error.with_traceback(None) from None  # The compiler's frames would only bury the message.

    def translate(self, variant: Variant, backend: Backend) -> Program:
        try:
            return Program(self._source, variant, self._options, backend)
        except RecursionError:
            raise KernelError(f"{self.name} is nested too deeply. Split its longest expression.") from None

    def declared(self) -> list[Variant]:
        """Return the variants to compile ahead of time, one for each declared signature."""
        return [Variant(types, self.group or DEFAULT_GROUPS[self._guess_axis_count()]) for types in self._declared]

    def types_of(self, arguments: Sequence[Any]) -> tuple[Type, ...]:
        return self._map_arguments(lambda value: type_of(fingerprint(value, [])), self._positional(arguments, {}))

    def _load(
        self, fingerprints: tuple[Any, ...], group: tuple[int, ...], debug: bool, views: list[View]
    ) -> "CpuKernel | GpuKernel":
        """Return the code for these arguments, on the device that holds their arrays."""
        ordinal = None  # of the GPU
        if any(view.on_gpu for view in views):
            from aliquot.kernels import gpus, on_gpu

            if not all(view.on_gpu for view in views):
                raise KernelError(
                    f"{self.name}: some arrays are on a GPU and some are not. Use to_device() or to_host()."
                )
            if debug:
                notice("debug mode checks nothing on a GPU. Launch with NumPy arrays to find a bad index.")
            debug = False
            ordinal = gpus.home_of(views)
        key = (fingerprints, group, debug, ordinal)
        loaded = self._loaded.get(key)
        if loaded is None or not loaded.program.is_current():
            variant = Variant(self._map_arguments(type_of, fingerprints), group, debug)
            if ordinal is None:
                loaded = CpuKernel(self.translate(variant, "cpu"))
            else:
                loaded = on_gpu.GpuKernel(self.translate(variant, "cuda"), gpus.context(ordinal))
            self._loaded[key] = loaded
        return loaded

    def _positional(self, arguments: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        """Return a value for each parameter, in order."""
        if not named and len(arguments) == len(self._names):
            return arguments
        try:
            return list(bind(self._function, arguments, named, lambda default: default).values())
        except TypeError as error:
            raise KernelError(f"{self.name}({', '.join(self._names)}): {error}.") from None

    def _map_arguments(self, function: Callable[[Any], Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Apply the function to each argument, and name the parameter if it refuses one."""
        results: list[Any] = []
        try:
            for argument in arguments:
                results.append(function(argument))
        except RefusalError as refusal:
            parameter = self._names[len(results)]
            raise KernelError(f"{self.name}: {parameter} {refusal}") from None
        return tuple(results)

    def _signature_types(self, signature: Signature) -> tuple[Type, ...]:
        if not isinstance(signature, str):
            return self.types_of(signature)
        try:
            types = parse_signature(signature)
            if len(types) != len(self._names):
                raise RefusalError(f"the kernel has {len(self._names)} parameters, and this has {len(types)}.")
        except RefusalError as refusal:
            raise KernelError(f"{self.name}: signature {signature[:200]!r}: {refusal}") from None
        return types

    def _checked_shape(self, what: str, shape: Any, least: int) -> tuple[int, ...]:
        if type(shape) is int and least <= shape < _MOST_ITEMS:  # The common case is kept quick.
            return (shape,)
        given = shape if isinstance(shape, tuple | list) else (shape,)
        try:
            sizes = tuple(map(operator.index, given))
        except TypeError:
            sizes = ()
        if not 1 <= len(sizes) <= 3 or min(sizes) < least or prod(sizes) >= _MOST_ITEMS:
            raise KernelError(
                f"{self.name}: {what} is {shape!r:.80}. Give one to three integers, each at least {least}."
            )
        return sizes

    def _checked_group(self, shape: Shape) -> tuple[int, ...]:
        group = self._checked_shape("group", shape, least=1)
        if prod(group) > _MOST_GROUP_ITEMS or (len(group) == 3 and group[0] > _MOST_GROUP_DEPTH):
            raise KernelError(
                f"{self.name}: group is {group}. A GPU allows {_MOST_GROUP_ITEMS} items, "
                f"and {_MOST_GROUP_DEPTH} along the first of three axes."
            )
        return group

    def _guess_axis_count(self) -> int:
        """Tell the range's number of axes from code such as `i, j = global_index()` or `global_index(1)`."""
        axis_count = 1
        for node in ast.walk(self._source.node):
            match node:
                case ast.Assign([ast.Tuple(names)], ast.Call(function, [])) if _is_coordinate(function):
                    axis_count = max(axis_count, len(names))
                case ast.Call(function, [ast.Constant(int(axis))]) if _is_coordinate(function):
                    axis_count = max(axis_count, axis + 1)
        return min(axis_count, 3)


def _is_coordinate(function: ast.expr) -> bool:
    return ast.unparse(function).rpartition(".")[2] in _COORDINATES


@overload
def kernel(function: Callable[..., None], /, **options: Any) -> Kernel: ...
@overload
def kernel(
    *,
    group: Shape | None = None,
    signatures: str | Sequence[Signature] = (),
    masked: bool = True,
    fastmath: bool = False,
    debug: bool = False,
) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(function: Callable[..., None] | None = None, /, **options: Any) -> Any:
    """Makes a kernel of a function that describes one item of work.

    group: the size of a workgroup, which has as many axes as the range.
    signatures: the argument types to compile ahead of time, such as "float32[:], float".
    masked: whether a partial group's items past the range's end are left out.
    fastmath: lets the compiler reorder and approximate arithmetic.
    debug: checks indices, divisions and assertions on the CPU.
    """
    return partial(Kernel, **options) if function is None else Kernel(function, **options)
