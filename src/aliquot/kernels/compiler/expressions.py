"""Types Python's expressions, and refuses those that a GPU can't run."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from types import FunctionType
from typing import Any

import numpy as np

from aliquot.kernels.compiler import builtins, library, memory
from aliquot.kernels.compiler.scope import Scope
from aliquot.kernels.compiler.source import UNDEFINED, look_up
from aliquot.kernels.compiler.values import (
    NO_HEAP,
    Value,
    binary,
    cast,
    common_type,
    compare,
    computed,
    constant,
    derive,
    from_python,
    gather,
    integer,
    number_type,
    parts_of,
    settled,
    static,
    unary,
)
from aliquot.kernels.errors import KernelError, RefusalError
from aliquot.kernels.language import DEVICE_MARK
from aliquot.kernels.types import BOOL, Array, Number, Static, Tuple, Type, join, leaves
from aliquot.support.errors import suggestion

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Invert: "~",
    ast.Not: "not",
}
_ON_THE_HEAP = {
    ast.List: "a list",
    ast.ListComp: "a list",
    ast.Dict: "a dict",
    ast.DictComp: "a dict",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.GeneratorExp: "a generator",
    ast.JoinedStr: "a string",
    ast.Lambda: "a function",
}
_ALLOCATORS = {
    *("zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like", "array", "asarray"),
    *("arange", "linspace", "eye", "copy", "concatenate", "stack", "list", "dict", "set", "sorted", "str", "bytearray"),
}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def variable(name: str) -> str:
    """Return the name that a user's variable has in the generated code."""
    return f"v_{name}"


class Expressions(Scope):
    types: dict[str, Type]  # of the variables
    constants: dict[str, Value]  # variables that are assigned once, to something known
    stepwise = False  # Each load and call gets a temporary, so that it happens once and in order.

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Make the node the current place, at which any refusal inside the block points."""
        outer = self.place
        self.place = self.source.place(node, self.caller)
        try:
            yield
        except RefusalError as refusal:
            raise KernelError(self.place.explain(str(refusal))) from None
        finally:
            self.place = outer

    def evaluate(self, node: ast.expr) -> Value:
        with self.at(node):
            acts_before = self.acts
            value = self._evaluate(node)
            if value.volatile and self.stepwise:
                return self.keep(value)
            if value.volatile and self.acts > acts_before and not isinstance(value.type, Number):
                raise RefusalError("this has an effect, and can't be used inside a condition. Assign it first.")
            return value

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        """Translate code that may be skipped or repeated, and so can't be moved ahead of its statement."""
        outer = self.stepwise
        self.stepwise = False
        try:
            yield
        finally:
            self.stepwise = outer

    def test(self, node: ast.expr) -> Value:
        """Evaluate a condition, in which any number counts as a boolean."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._logic(node, self.test)
            return cast(self.evaluate(node), BOOL)

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant():
                return from_python(node.value, self.unit.real)
            case ast.Name(name):
                return self._name(name)
            case ast.Tuple(items):
                return gather(self._arguments(items))
            case ast.Attribute(owner, name):
                return self._attribute(self.evaluate(owner), name)
            case ast.Subscript(owner, index):
                return self.item(self.evaluate(owner), self.indices(index))
            case ast.BinOp(left, operator, right):
                return self.arithmetic(operator, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(operator, operand):
                value = self.test(operand) if isinstance(operator, ast.Not) else self.evaluate(operand)
                return unary(_SYMBOLS[type(operator)], value, self.unit.real)
            case ast.Compare(left, operators, rest):
                return self._compare(operators, [self.evaluate(operand) for operand in (left, *rest)])
            case ast.BoolOp():
                return self._logic(node, self.evaluate)
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(node)
        if made := _ON_THE_HEAP.get(type(node)):
            raise RefusalError(f"this allocates {made}, and a kernel has no heap. {NO_HEAP}")
        raise RefusalError("a kernel can't use this kind of expression.")

    def _captured(self, key: object, look: Callable[[], Any]) -> Any:
        """Look up a value from outside the kernel, and note it so that a later change can be seen."""
        found = look()
        self.unit.captures[key] = look, found
        return found

    def _name(self, name: str) -> Value:
        if name in self.constants:
            return self.constants[name]
        if name in self.types:
            return Value(variable(name), self.types[name], reads=frozenset({variable(name)}))
        if name in self.source.assignments:
            raise RefusalError(f"{name} is used before it is given a value.")
        function = self.source.function
        found = self._captured((function, name), partial(look_up, function, name))
        if found is UNDEFINED:
            choices = [*self.source.assignments, *function.__globals__]
            raise RefusalError(f"{name} is not defined.{suggestion(name, choices)}")
        return from_python(found, self.unit.real)

    def _attribute(self, owner: Value, name: str) -> Value:
        match owner.type:
            case Static(holder):
                found = self._captured((id(holder), name), partial(getattr, holder, name, UNDEFINED))
                if found is UNDEFINED:
                    raise RefusalError(f"there is no {name} here.{suggestion(name, dir(holder))}")
                return from_python(found, self.unit.real)
            case Tuple(_, names) if name in names:
                return parts_of(owner)[names.index(name)]
            case Array(random=False):
                return memory.attribute(owner, name)
            case Number() as type_ if name in ("real", "imag"):
                return computed(f"{owner.code}.{name}", builtins.part_type(type_), owner)
            case Number(dtype) if name == "dtype":
                return static(np.dtype(dtype))
        choices = library.STREAM_METHODS if isinstance(owner.type, Array) else getattr(owner.type, "names", ())
        raise RefusalError(f"{owner.type} has no {name}.{suggestion(name, choices)}")

    def indices(self, node: ast.expr) -> Sequence[memory.Index]:
        if isinstance(node, ast.Slice):
            bounds = [self.evaluate(part) if part else None for part in (node.lower, node.upper, node.step)]
            return [slice(*bounds)]
        if isinstance(node, ast.Tuple):
            return [index for item in node.elts for index in self.indices(item)]
        return memory.spread(self.evaluate(node))

    def item(self, owner: Value, indices: Sequence[memory.Index]) -> Value:
        if not isinstance(owner.type, Tuple):
            return memory.load(self, owner, indices)
        parts = parts_of(owner)
        match indices:
            case [Value(constant=int(number))] if -len(parts) <= number < len(parts):
                return parts[number]
            case [Value(constant=None) as index] if parts:
                if any(isinstance(leaf, Array) for leaf in leaves(owner.type.items)):
                    raise RefusalError("a tuple of arrays needs a constant index. Stack them into one array.")
                type_ = settled(reduce(join, owner.type.items))
                alike = cast(owner, Tuple((type_,) * len(parts)))
                where = memory.position(self, index, integer(len(parts)), "the tuple")
                # numba would raise an exception, which a GPU can't.
                return derive(f"{alike.code}[int64({where} % uint64({len(parts)}))]", type_, owner, index)
        raise RefusalError(f"this needs one index, from 0 to {len(parts) - 1}.")

    def arithmetic(self, operator: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.MatMult):
            raise RefusalError("@ would allocate an array. Write the loop.")
        symbol = _SYMBOLS[type(operator)]
        if symbol == "**":
            return builtins.power(self, left, right)
        if symbol == "/":
            return builtins.divide(self, left, right)
        may_divide_by_zero = symbol in ("//", "%") and not right.known
        if self.unit.variant.debug and may_divide_by_zero and not common_type(left, right).is_inexact:
            check = self.unit.check(self.place, "an integer is divided by zero")
            right = derive(f"not_zero(fault, {check}, {right.code})", right.type, right)
        return binary(symbol, left, right, self.unit.real)

    def _compare(self, operators: list[ast.cmpop], values: list[Value]) -> Value:
        match operators, [value.type for value in values]:
            case [ast.Is() | ast.IsNot() as operator], [a, b] if isinstance(a, Static) or isinstance(b, Static):
                same = a == b
                return constant(same if isinstance(operator, ast.Is) else not same, BOOL)
            case [ast.Eq() | ast.NotEq() as operator], [Static(a), Static(b)]:
                equal = bool(a == b)
                return constant(equal if isinstance(operator, ast.Eq) else not equal, BOOL)
        if not all(type(operator) in _SYMBOLS for operator in operators):
            raise RefusalError("a kernel has no `in`, and uses `is` only with None. Compare with ==.")
        return compare([_SYMBOLS[type(operator)] for operator in operators], values)

    def _logic(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Value]) -> Value:
        """Translate `and` or `or`, without the operands that constants make needless."""
        is_or = isinstance(node.op, ast.Or)
        deciding = is_or  # the constant that settles the result
        neutral = not is_or  # the constant that leaves it to the rest
        values: list[Value] = []
        for operand in node.values:
            with self.conditionally() if values else nullcontext():
                value = evaluate(operand)
            if value.type != BOOL:
                raise RefusalError("outside a condition, `and` and `or` need booleans. Compare first, as in x != 0.")
            if value.constant is neutral:
                continue
            values.append(value)
            if value.constant is deciding:
                break
        if not values:
            return constant(neutral, BOOL)
        if len(values) == 1:
            return values[0]
        separator = " or " if is_or else " and "
        return derive(f"({separator.join(value.code for value in values)})", BOOL, *values)

    def _choice(self, node: ast.IfExp) -> Value:
        test = self.test(node.test)
        if test.known:
            return self.evaluate(node.body if test.constant else node.orelse)
        with self.conditionally():
            yes = self.evaluate(node.body)
            no = self.evaluate(node.orelse)
        type_ = settled(common_type(yes, no) if isinstance(yes.type, Number) else join(yes.type, no.type))
        return derive(f"({cast(yes, type_).code} if {test.code} else {cast(no, type_).code})", type_, test, yes, no)

    def _arguments(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += parts_of(self.keep(self.evaluate(node.value)))
            else:
                values.append(self.evaluate(node))
        return values

    def _call(self, node: ast.Call) -> Value:
        values: list[Value] = []
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value)
            name = node.func.attr
            if isinstance(owner.type, Array) and owner.type.random and name in library.STREAM_METHODS:
                # A stream's method is a device function, whose first argument is the stream's state.
                callee = static(library.STREAM_METHODS[name])
                values.append(replace(owner, type=replace(owner.type, random=False)))
            elif isinstance(owner.type, Number) and name == "conjugate":
                return computed(f"{owner.code}.conjugate()", number_type(owner), owner)
            else:
                callee = self._attribute(owner, name)
        else:
            callee = self.evaluate(node.func)
        if not isinstance(callee.type, Static):
            raise RefusalError(f"{callee.type} can't be called.")
        run = self._resolve(callee.type.value, ast.unparse(node.func))
        values += self._arguments(node.args)
        if not all(keyword.arg for keyword in node.keywords):
            raise RefusalError("a kernel has no dicts, and so no **.")
        named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        try:
            inspect.signature(run).bind(*values, **named)
        except TypeError as error:
            raise RefusalError(f"{ast.unparse(node.func)}: {error}.") from None
        return run(*values, **named)

    def _resolve(self, function: Any, name: str) -> Callable[..., Value]:
        """Return what translates a call of this function, given the arguments' values."""
        if handler := builtins.HANDLERS.get(id(function)):
            return partial(handler, self)
        if not isinstance(function, str) and memory.dtype_name(function, self.unit.real):
            return partial(builtins.convert, function, self)
        function = getattr(function, "py_func", function)  # what numba.njit wraps
        if isinstance(function, FunctionType) and self._is_device_function(function):
            return lambda *values, **named: self.call(function, values, named)
        raise RefusalError(_why_not(function, name))

    def _is_device_function(self, function: FunctionType) -> bool:
        """Libraries' functions are not followed, since an error deep inside one would tell the user nothing."""
        if hasattr(function, DEVICE_MARK):
            return True
        callee_package = _package_of(function)
        caller_package = _package_of(self.source.function)
        if callee_package == caller_package:
            return True
        if callee_package in sys.stdlib_module_names or caller_package in sys.stdlib_module_names:
            return False
        return not function.__code__.co_filename.startswith(_INSTALLED)


def _package_of(function: FunctionType) -> str:
    return (function.__module__ or "").partition(".")[0]


def _why_not(function: Any, name: str) -> str:
    """Say why a kernel can't call this, and what to do instead."""
    if getattr(function, "__name__", "") in _ALLOCATORS:
        return f"{name} allocates, and a kernel has no heap. {NO_HEAP}"
    if "random" in name.split("."):
        return f"{name} can't run on a GPU. Use random_stream(seed, stream)."
    if function is range:
        return "range works only as `for i in range(...)`."
    if hasattr(function, "launch"):
        return f"{name} is a kernel, which only the host can launch. Move what they share into a function."
    if isinstance(function, type):
        return f"{name} makes an object, and a kernel has no heap. Use a tuple."
    return f"{name} isn't available in kernels. docs/kernels.md lists what they can call."
