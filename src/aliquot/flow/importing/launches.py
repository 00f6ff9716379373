"""Leaves out the part of a script that starts its workflow, which the driver and each task would otherwise repeat."""

import ast
from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


def without_launches(text: str) -> str:
    """Blank the first top-level call of a workflow, and all after it but new definitions. Lines keep their numbers."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):  # Importing it will say where.
        return text
    first = first_launch(statements)
    if first is None:
        return text
    left_out = _launchers(statements)  # with the names that hold their results
    lines = text.split("\n")
    defined = {name for statement in statements[:first] for name in _bound_names(statement)}
    for statement in statements[first:]:
        is_definition = isinstance(statement, _DEFINITIONS + _IMPORTS)
        is_constant = _is_plain_assignment(statement) and not _names(statement, ast.Load) & left_out
        if (is_definition or is_constant) and not _bound_names(statement) & defined:
            continue
        left_out |= _bound_names(statement) - defined
        _blank(lines, statement)
    return "\n".join(lines)


def first_launch(statements: list[ast.stmt]) -> int | None:
    """Return the index of the first statement that calls one of the module's workflows when it is imported."""
    launchers = _launchers(statements)
    for index, statement in enumerate(statements):
        if isinstance(statement, _DEFINITIONS) or is_main_guard(statement):
            continue
        if _mentioned_in_calls(statement) & launchers:
            return index
    return None


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _names(statement.test, ast.Load)


def only_defines(statement: ast.stmt) -> bool:
    """Return whether a statement is of a kind that can be run again in another process."""
    match statement:
        case ast.Expr(ast.Constant()):  # a docstring
            return True
    return isinstance(statement, _DEFINITIONS + _IMPORTS + _ASSIGNMENTS)


def _launchers(statements: list[ast.stmt]) -> set[str]:
    """Return the names of the module's workflows, and of its functions that call one."""
    found: set[str] = set()
    for statement in statements:
        match statement:
            case ast.FunctionDef(name, decorator_list=decorators) if any(map(_is_workflow_decorator, decorators)):
                found.add(name)
            case ast.Assign([ast.Name(name)], ast.Call(called)) if _is_workflow_decorator(called):
                found.add(name)
    functions = [each for each in statements if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
    while more := {function.name for function in functions if _names(function, ast.Load) & found} - found:
        found |= more
    return found


def _is_workflow_decorator(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        node = node.func
    return ast.unparse(node).rpartition(".")[2] == "workflow"


def _is_plain_assignment(statement: ast.stmt) -> bool:
    """Return whether it sets a constant or makes a task. Anything else after a launch may read that run's files."""
    if not isinstance(statement, _ASSIGNMENTS):
        return False
    called = {ast.unparse(node.func).rpartition(".")[2] for node in _evaluated(statement) if isinstance(node, ast.Call)}
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    sets_names = all(isinstance(target, ast.Name) for target in targets)
    return sets_names and called <= {"shell", "julia", "task", "workflow", "with_options", "Path"}


def _mentioned_in_calls(statement: ast.stmt) -> set[str]:
    """Return the names that the statement calls, as in main() and main.with_options(force=True)()."""
    calls = [node for node in _evaluated(statement) if isinstance(node, ast.Call)]
    return {ast.unparse(call.func).partition(".with_options(")[0] for call in calls}


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a statement, but not those inside the functions that it defines."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(node) if isinstance(node, _DEFINITIONS) else _evaluated(node)
    return {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def _bound_names(statement: ast.stmt) -> set[str]:
    return {statement.name} if isinstance(statement, _DEFINITIONS) else _names(statement, ast.Store)


def _blank(lines: list[str], statement: ast.stmt) -> None:
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ()))) - 1
    last = (statement.end_lineno or statement.lineno) - 1
    # It may follow another statement on its line. Columns count bytes.
    before = lines[first].encode()[: statement.col_offset].decode()
    lines[first : last + 1] = [before] + [""] * (last - first)
