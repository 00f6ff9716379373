"""Types a function's statements. A variable has one type throughout: the join of all that it is given."""

import ast
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from aliquot.kernels.compiler import builtins, memory
from aliquot.kernels.compiler.expressions import Expressions, variable
from aliquot.kernels.compiler.scope import Allocation, Routine, Unit
from aliquot.kernels.compiler.source import Source
from aliquot.kernels.compiler.tree import Branch, Jump, Loop, Statement, Step, exposed, indent, walk, write
from aliquot.kernels.compiler.values import (
    Value,
    cast,
    constant,
    derive,
    from_python,
    gather,
    index_value,
    parts_of,
    settled,
    static,
    tuple_code,
)
from aliquot.kernels.errors import KernelError, Place, RefusalError
from aliquot.kernels.types import INT, NONE, PRIVATE, Array, Number, Static, Tuple, Type, join, leaves

_MAX_PASSES = 50
_ADVICE: dict[type[ast.stmt], str] = {
    ast.Raise: "a GPU can't raise an exception. Use assert, which debug mode checks, or set a flag in an array.",
    ast.Try: "a GPU has no exceptions.",
    ast.Import: "import at the top of the file.",
    ast.ImportFrom: "import at the top of the file.",
    ast.FunctionDef: "define this function outside, and pass it what it needs.",
    ast.Global: "a kernel can't change a variable outside it. Write to an array.",
    ast.Nonlocal: "a kernel can't change a variable outside it. Write to an array.",
}


class Function(Expressions):
    """A kernel or a device function, translated for given arguments."""

    def __init__(self, unit: Unit, source: Source, caller: Place | None, arguments: Mapping[str, Value]) -> None:
        super().__init__(unit, source, caller)
        self.types = {}
        self.constants = {}
        self.returns: Type | None = None
        unit.active.append(source.function)
        if caller:  # A notebook's autoreload replaces a function's code in place.
            unit.captures[source.function] = partial(getattr, source.function, "__code__"), source.function.__code__
        try:
            self._settle(arguments)
        finally:
            unit.active.pop()

    def _settle(self, arguments: Mapping[str, Value]) -> None:
        """Translate the body again and again until the variables' types stop changing.

        Until then, an error may only mean that a variable's type is still to come, so only the last pass's count.
        """
        for _ in range(_MAX_PASSES):
            before = dict(self.types), self.returns
            self.block = []
            self.allocations = []
            self._top = self.block
            self._errors: list[KernelError] = []
            self._temporaries = 0
            self.temporary_types: dict[str, Type] = {}
            for name, value in arguments.items():
                self._assign_name(name, value)
            reaches_end = self._translate_block(self.source.body)
            if reaches_end:
                self._try_statement(ast.copy_location(ast.Return(None), self.source.body[-1]))
            if (self.types, self.returns) == before:
                break
        if self._errors:
            raise self._errors[0]

    def _translate_block(self, nodes: Sequence[ast.stmt]) -> bool:
        """Return whether control can reach the block's end. What it can't reach is not translated."""
        return all(self._try_statement(node) for node in nodes)

    def _try_statement(self, node: ast.stmt) -> bool:
        """Translate a statement, or note its error. Return whether control can go on past it."""
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        self.stepwise = any(isinstance(inner, ast.Call) for part in parts for inner in ast.walk(part))
        try:
            with self.at(node):
                return self._statement(node)
        except KernelError as error:
            self._errors.append(error)
            return True

    def _nested(
        self, block: list[Statement], nodes: Sequence[ast.stmt], first: Callable[[], None] | None = None
    ) -> bool:
        """Translate statements into an inner block, after whatever `first` adds to it."""
        outer = self.block
        self.block = block
        try:
            if first:
                first()
            return self._translate_block(nodes)
        finally:
            self.block = outer

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                if len(targets) > 1:
                    result = self.keep(result)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.evaluate(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                result = self.evaluate(value)
                if not result.known:
                    self.do(result)
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(orelse=[]):
                return self._while(node)
            case ast.Return(value):
                self._return(self.evaluate(value) if value else static(None))
                return False
            case ast.Break() | ast.Continue():
                keyword = "break" if isinstance(node, ast.Break) else "continue"
                self.block.append(Jump(self.place, Value(keyword, NONE)))
                return False
            case ast.Assert(test):
                holds = self.test(test)
                if self.unit.variant.debug:
                    check = self.unit.check(self.place, "the assertion failed")
                    self.do(derive(f"not_zero(fault, {check}, {holds.code})", NONE, holds, varies=True))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise RefusalError(_ADVICE.get(type(node), "a kernel can't use this kind of statement."))
        return True

    def _temporary(self, type_: Type) -> Value:
        self._temporaries += 1
        name = f"t{self._temporaries}"
        self.temporary_types[name] = type_
        return Value(name, type_, reads=frozenset({name}))

    def keep(self, value: Value) -> Value:
        if value.known:
            return value
        if value.parts is not None:
            kept = [self.keep(part) for part in value.parts]
            return gather(kept, getattr(value.type, "names", ()))
        held = self._temporary(value.type)
        self.block.append(Step(self.place, value, held.code))
        return held

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._assign_name(name, value)
            case ast.Tuple(items) | ast.List(items):
                parts = parts_of(self.keep(value))
                if len(parts) != len(items):
                    raise RefusalError(f"this gives {len(parts)} values to {len(items)} names.")
                for item, part in zip(items, parts, strict=True):
                    self._assign(item, part)
            case ast.Subscript(owner, index):
                array = self.evaluate(owner)
                indices = self.indices(index)
                with self.at(target):
                    memory.store(self, array, indices, value)
            case _:
                raise RefusalError("a kernel can assign only to variables and to arrays' elements.")

    def _assign_name(self, name: str, value: Value) -> None:
        # A parameter that is None may be given its real default, where that is sure to happen.
        at_top_level = self.block is self._top
        assigned_once = self.source.assignments[name] == 1
        if value.known and (assigned_once or (value.type == NONE and at_top_level)):
            self.constants[name] = value
            return
        old = self.constants.pop(name, None)
        if old and old.type == NONE and not at_top_level:
            join(NONE, value.type)  # It refuses a variable that would be None on some paths only.
        given = settled(value.type)
        type_ = join(self.types.get(name, given), given)
        self.types[name] = type_
        self.block.append(Step(self.place, cast(value, type_), variable(name)))

    def _update(self, node: ast.AugAssign) -> None:
        if not isinstance(node.target, ast.Subscript):
            self._assign(node.target, self.arithmetic(node.op, self.evaluate(node.target), self.evaluate(node.value)))
            return
        array = self.evaluate(node.target.value)
        indices = self.indices(node.target.slice)
        with self.at(node.target):
            old = memory.load(self, array, indices)
        if self.stepwise and old.volatile:
            old = self.keep(old)
        memory.store(self, array, indices, self.arithmetic(node.op, old, self.evaluate(node.value)))

    def _if(self, node: ast.If) -> bool:
        test = self.test(node.test)
        if test.known:
            return self._translate_block(node.body if test.constant else node.orelse)
        branch = Branch(self.source.place(node.test, self.caller), test)
        self.block.append(branch)
        body_goes_on = self._nested(branch.body, node.body)
        otherwise_goes_on = self._nested(branch.otherwise, node.orelse)
        return body_goes_on or otherwise_goes_on

    def _for(self, node: ast.For) -> None:
        call = node.iter
        counter = self._temporary(INT)
        item = replace(counter, code=f"int64({counter.code})")  # numba's simulator would give Python's integers.
        callee = self.evaluate(call.func).type if isinstance(call, ast.Call) else None
        if isinstance(call, ast.Call) and callee == Static(range):
            if not 1 <= len(call.args) <= 3 or call.keywords:
                raise RefusalError("range takes one to three integers.")
            bounds = [index_value(self.evaluate(bound)) for bound in call.args]
            if len(bounds) == 3 and bounds[2].constant == 0:
                raise RefusalError("range's step is 0.")
        elif callee in (Static(enumerate), Static(zip), Static(reversed)):
            raise RefusalError("in a kernel, loop over range(len(...)) and index.")
        else:
            items = self.keep(self.evaluate(node.iter))
            bounds = [builtins.length(self, items)]
            item = self.item(items, [item])
        over = derive(f"range({', '.join(bound.code for bound in bounds)})", NONE, *bounds)
        loop = Loop(self.source.place(node.iter, self.caller), over, target=counter.code)
        self.block.append(loop)
        self._nested(loop.body, node.body, lambda: self._assign(node.target, item))

    def _while(self, node: ast.While) -> bool:
        statements_before = len(self.block)
        with self.conditionally():
            test = self.test(node.test)
        if len(self.block) != statements_before:
            raise RefusalError("this condition is too involved. Compute it in the loop, and break.")
        loop = Loop(self.source.place(node.test, self.caller), test)
        self.block.append(loop)
        self._nested(loop.body, node.body)
        is_endless = test.constant is True
        return not is_endless or any(statement.value.code == "break" for statement in loop.walk())

    def _return(self, value: Value) -> None:
        if not self.caller and value.type != NONE:
            raise RefusalError("a kernel returns nothing. Store the result in an array.")
        if _holds_array([value]):
            raise RefusalError(
                "a function can't return an array or a random stream. Take it in the caller, and pass it in."
            )
        if self.returns is not None and (self.returns == NONE) != (value.type == NONE):
            raise RefusalError(f"{self.source.function.__name__} returns a value on some paths, and none on others.")
        self.returns = join(self.returns or settled(value.type), settled(value.type))
        result = cast(value, self.returns)
        self.block.append(Jump(self.place, replace(result, code=f"return {result.code}")))

    def call(self, function: Callable[..., Any], values: Sequence[Value], named: Mapping[str, Value] = {}) -> Value:
        assert isinstance(function, FunctionType)
        if function in self.unit.active:
            raise RefusalError(f"{function.__name__} calls itself, and a GPU has no stack for that. Write a loop.")
        try:
            arguments = bind(function, values, named, lambda default: from_python(default, self.unit.real))
        except TypeError as error:
            raise RefusalError(f"{function.__name__}: {error}.") from None
        passed = {name: cast(value, settled(value.type)) for name, value in arguments.items() if not value.known}
        # Constants are compiled in. In debug mode so is the caller, for its line.
        key = (function, *(value if value.known else value.type for value in arguments.values()))
        if self.unit.variant.debug:
            key += (self.place,)
        if key not in self.unit.routines:
            parameters = {name: Value(f"p_{name}", value.type) for name, value in passed.items()}
            callee = Function(self.unit, Source(function), self.place, arguments | parameters)
            self.unit.routines[key] = callee.define(parameters)
        routine = self.unit.routines[key]
        if routine.acts:
            self.acts += 1
        code = f"{routine.name}({', '.join(self._argument_codes(passed))})"
        touches_memory = routine.acts or _holds_array(passed.values())
        return derive(code, routine.returns, *passed.values(), varies=routine.acts, volatile=touches_memory)

    def _argument_codes(self, values: Mapping[str, Value]) -> list[str]:
        """In debug mode a device function first takes `fault`, where a check that fails is noted."""
        codes = [value.code for value in values.values()]
        return ["fault", *codes] if self.unit.variant.debug else codes

    def define(self, parameters: Mapping[str, Value]) -> Routine:
        """Add this device function to the unit, under a name that its code decides."""
        names = self._argument_codes(parameters)
        body = [declaration(self.unit, array) for array in self.allocations]
        body += self.zeros()
        body += write(self.block)
        digest = hashlib.sha256("\n".join(names + body).encode()).hexdigest()[:8]
        stem = re.sub(r"[^a-zA-Z0-9]", "", self.source.function.__name__)
        name = f"f_{stem}_{digest}"
        self.unit.definitions[name] = ["@device", f"def {name}({', '.join(names)}):", *indent(body)]
        self.unit.private_bytes[name] = sum(array.size_bytes for array in self.allocations)
        return Routine(name, self.returns or NONE, acts=self.acts > 0)

    def type_of(self, code: str) -> Type:
        return self.temporary_types.get(code) or self.types[code.removeprefix(variable(""))]

    def zeros(self, names: frozenset[str] | None = None) -> list[str]:
        """Return lines that zero the variables that may be read before they are assigned, so that backends agree."""
        if names is None:
            names = exposed(self.block).read_early
        lines = []
        for name in sorted(names):
            if code := _zero(self.type_of(name)):
                lines.append(f"{name} = {code}")
        return lines

    def has(self, kind: type[Statement]) -> bool:
        return any(isinstance(statement, kind) for statement in walk(self.block))


def _holds_array(values: Iterable[Value]) -> bool:
    types = tuple(value.type for value in values)
    return any(isinstance(leaf, Array) for leaf in leaves(types))


def bind(
    function: FunctionType, values: Sequence[Any], named: Mapping[str, Any], default: Callable[[Any], Any]
) -> dict[str, Any]:
    """Return a value for each parameter, with defaults passed through `default`. Raise TypeError as a call would."""
    signature = inspect.signature(function, follow_wrapped=False)
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError("name each parameter, without * or **")
    given = signature.bind(*values, **named).arguments
    return {
        name: given[name] if name in given else default(parameter.default)
        for name, parameter in signature.parameters.items()
    }


def declaration(unit: Unit, array: Allocation) -> str:
    if unit.backend == "cpu":
        return f"{array.name} = stack_array({'x'.join(map(str, array.shape))!r}, {array.dtype!r})"
    space = "local" if array.origin == PRIVATE else "shared"
    dtype = "bool_" if array.dtype == "bool" else array.dtype
    return f"{array.name} = cuda.{space}.array({array.shape}, {dtype})"


def _zero(type_: Type) -> str | None:
    """Return the code for a zero of the type, or None if it is not made only of numbers."""
    if isinstance(type_, Number):
        return constant(0, type_).code
    if not isinstance(type_, Tuple):
        return None
    codes = []
    for item in type_.items:
        code = _zero(item)
        if code is None:
            return None
        codes.append(code)
    return tuple_code(codes)
