"""Tells which top-level statements do nothing but bind names. Such a one can't matter to code that uses none of them.

Any other may fill a registry, patch a library or seed a generator, so it counts for every task that loads its module.
What isn't known to be harmless is taken to have an effect.
"""

import ast
from collections.abc import Iterator

from aliquot.flow.cache.outline import DottedName, Outline, dotted_name, is_import
from aliquot.flow.cache.reach import OutlineOf

# Libraries' functions and methods, by their last name, that change nothing but their result.
_PURE = """
    abs all any bool bytes dict enumerate float format frozenset hasattr int isinstance len list max min object print
    range repr reversed round set slice sorted str sum tuple zip
    copy deepcopy endswith get items join keys lower replace split splitlines startswith strip rstrip upper values
    decode encode dedent compile fromkeys partial getLogger getenv cpu_count defaultdict Counter OrderedDict deque Lock
    namedtuple NamedTuple TypeVar NewType field Field auto date datetime timedelta Decimal Fraction SimpleNamespace
    Path PurePath abspath absolute basename dirname expanduser getcwd cwd home joinpath normpath realpath resolve
    with_name with_suffix exists is_dir is_file isdir isfile glob rglob iterdir listdir
    open read read_bytes read_text readlines load loads safe_load loadtxt genfromtxt read_csv read_json read_parquet
    array asarray arange linspace logspace geomspace zeros ones full eye tolist astype product default_rng
    exp log log2 log10 sqrt sin cos
    shell julia task workflow with_options grid
"""
_PURE_DECORATORS = """
    task workflow kernel staticmethod classmethod property setter cached_property abstractmethod overload final
    cache lru_cache wraps contextmanager dataclass total_ordering unique jit njit vectorize no_grad inference_mode
    command option argument
"""
# Libraries' classes that keep no list of their subclasses for a task to use.
_PLAIN_BASES = """
    object int float str list dict tuple set Exception ABC Enum IntEnum StrEnum Flag
    NamedTuple TypedDict Protocol Generic BaseModel Struct Module Dataset IterableDataset LightningModule
"""
_PURE_NAMES = frozenset(_PURE.split())
_PURE_DECORATOR_NAMES = frozenset(_PURE_DECORATORS.split())
_PLAIN_BASE_NAMES = frozenset(_PLAIN_BASES.split())
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_MOST_IMPORTS = 20  # through which one name is followed

Definition = tuple[str, ast.stmt]  # a module's name, and a statement in it


class Effects:
    def __init__(self, outline_of: OutlineOf) -> None:
        self._outline_of = outline_of
        self._calling: set[ast.stmt] = set()  # the definitions that are being looked into
        self._wants_data = False  # while a variable's value is being looked into

    def in_module(self, module: str, outline: Outline) -> list[ast.stmt]:
        """Return the module's top-level statements that may have an effect, in their order."""
        return [statement for statement in outline.body if not self._is_harmless(module, statement)]

    def _is_harmless(self, module: str, node: ast.AST) -> bool:
        """Return whether running the node only binds names."""
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self._decorates_harmlessly(module, node.decorator_list) and self._is_harmless(module, node.args)
            case ast.ClassDef():
                return self._is_plain_class(module, node)
            case ast.Lambda():
                return self._is_harmless(module, node.args)
            case ast.Global() | ast.Nonlocal() | ast.AugAssign() | ast.NamedExpr():
                return False
            case ast.Assign(targets=[ast.Attribute(value=ast.Name("self"))]) if self._is_constructing():
                return self._is_harmless(module, node.value)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                return False
            case ast.Expr(ast.Call(function)) if dotted_name(function) != ("print",):
                return False  # With its result unused, it is there for its effect.
            case ast.Name(ctx=ast.Load()) | ast.Attribute() if dotted := dotted_name(node):
                return self._is_data(module, dotted)
            case ast.Call(function) if not self._is_pure(module, function, _PURE_NAMES):
                return False
        return all(self._is_harmless(module, child) for child in ast.iter_child_nodes(node))

    def _is_constructing(self) -> bool:
        return any(isinstance(definition, ast.ClassDef) for definition in self._calling)

    def _is_data(self, module: str, dotted: DottedName) -> bool:
        """Return whether a name can be used freely. An object may load a file or change when it is touched."""
        wanted_before = self._wants_data
        self._wants_data = True
        try:
            for home, definition, rest in self._bindings(module, dotted):
                if isinstance(definition, _FUNCTIONS):
                    if rest not in ((), ("with_options",)):
                        return False
                elif isinstance(definition, ast.ClassDef):
                    if rest and _has_methods(definition):
                        return False
                elif definition not in self._calling and not self._runs_harmlessly(home, definition, [definition]):
                    return False
            return True
        finally:
            self._wants_data = wanted_before

    def _decorates_harmlessly(self, module: str, decorators: list[ast.expr]) -> bool:
        for decorator in decorators:
            function = decorator.func if isinstance(decorator, ast.Call) else decorator
            if not self._is_pure(module, function, _PURE_DECORATOR_NAMES) or not self._is_harmless(module, function):
                return False
            if isinstance(decorator, ast.Call):
                if any(self._definitions(module, dotted_name(function))):
                    return False  # What the user's function returns is called in turn, and we can't tell what that is.
                if not all(self._is_harmless(module, part) for part in [*decorator.args, *decorator.keywords]):
                    return False
        return True

    def _is_plain_class(self, module: str, node: ast.ClassDef) -> bool:
        if node.keywords or not self._decorates_harmlessly(module, node.decorator_list):
            return False
        if not all(self._is_plain_base(module, base) for base in node.bases):
            return False
        return all(self._is_harmless(module, statement) for statement in node.body)

    def _is_plain_base(self, module: str, base: ast.expr) -> bool:
        dotted = dotted_name(base.value if isinstance(base, ast.Subscript) else base)
        definitions = list(self._definitions(module, dotted))
        if not definitions:
            return bool(dotted) and (dotted[-1] in _PLAIN_BASE_NAMES or dotted[-1].endswith(("Error", "Warning")))
        for home, definition in definitions:
            if not isinstance(definition, ast.ClassDef) or definition in self._calling:
                return False
            if _methods(definition, ("__init_subclass__",)):
                return False
            if not self._runs_harmlessly(home, definition, [definition]):
                return False
        return True

    def _is_pure(self, module: str, function: ast.expr, known_names: frozenset[str]) -> bool:
        """Return whether calling the function changes nothing."""
        definitions = list(self._definitions(module, dotted_name(function)))
        if not definitions:
            last_name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
            return last_name in known_names
        return all(self._is_pure_definition(home, definition) for home, definition in definitions)

    def _is_pure_definition(self, module: str, definition: ast.stmt) -> bool:
        if definition in self._calling:
            return False
        if isinstance(definition, _FUNCTIONS):  # One with a decorator may keep its result for a later caller.
            return not definition.decorator_list and self._runs_harmlessly(module, definition, definition.body)
        if isinstance(definition, ast.ClassDef):
            if self._wants_data and _has_methods(definition):
                return False
            has_own_bases = any(any(self._definitions(module, dotted_name(base))) for base in definition.bases)
            statements = [statement for method in _methods(definition, _CONSTRUCTORS) for statement in method.body]
            return not has_own_bases and self._runs_harmlessly(module, definition, [definition, *statements])
        return False

    def _runs_harmlessly(self, module: str, definition: ast.stmt, statements: list[ast.stmt]) -> bool:
        self._calling.add(definition)
        try:
            return all(self._is_harmless(module, statement) for statement in statements)
        finally:
            self._calling.remove(definition)

    def _definitions(self, module: str, dotted: DottedName) -> Iterator[Definition]:
        """Yield the user's statements that bind a name. A library's name has none, nor has a method of a value."""
        for home, statement, rest in self._bindings(module, dotted):
            if isinstance(statement, ast.ClassDef) and len(rest) == 1:
                yield from ((home, method) for method in _methods(statement, rest))
            elif not rest:
                yield home, statement

    def _bindings(self, module: str, dotted: DottedName, depth: int = 0) -> Iterator[tuple[str, ast.stmt, DottedName]]:
        """Yield each of the user's statements that binds the start of a name, with its module and the name's rest."""
        outline = self._outline_of(module)
        if not dotted or outline is None or depth > _MOST_IMPORTS:
            return
        name, rest = dotted[0], dotted[1:]
        for statement in [*outline.statements.get(name, []), *outline.statements.get("*", [])]:
            if not is_import(statement):
                if not isinstance(statement, ast.Expr):  # That only calls one of its methods.
                    yield module, statement, rest
                continue
            for alias, target in outline.imports(statement):
                if alias in (name, "*"):
                    full_name = (*target, *rest) if alias == name else (*target, *dotted)
                    for length in range(1, len(full_name)):
                        yield from self._bindings(".".join(full_name[:length]), full_name[length:], depth + 1)


def _has_methods(definition: ast.ClassDef) -> bool:
    return any(isinstance(each, _FUNCTIONS) for each in definition.body)


def _methods(definition: ast.ClassDef, names: tuple[str, ...]) -> list[ast.FunctionDef]:
    return [each for each in definition.body if isinstance(each, ast.FunctionDef) and each.name in names]
