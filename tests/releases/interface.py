"""The commands, Python names and chart values of whichever Aliquot is imported, each with a list of facts.

Every fact is one thing that a user's script can rely on, so a later Aliquot may add facts but must lose none.
"""

import dataclasses
import importlib
import inspect
import json

import click

EXPORTING_MODULES = ("aliquot.flow", "aliquot.kernels", "aliquot.kernels.sais", "aliquot.sim")
DOCUMENTED_NAMES = ("aliquot.model.device.Device", "aliquot.model.use.Use")


def commands():
    from aliquot.cli.main import aliquot
    from aliquot.sim import hostengine

    found = dict(_walk("aliquot", aliquot))
    found.update(_walk("python -m aliquot.sim.hostengine", hostengine.main))
    return found


def _walk(path, command):
    """Yields the name and the facts of a command, of its arguments and flags, and of the commands below it."""
    yield path, []
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield f"{path} ARGUMENT{position}", _value_facts(argument)
    for option in command.params:
        if isinstance(option, click.Option):
            for flag in option.opts + option.secondary_opts:
                yield f"{path} {flag}", _flag_facts(option)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _walk(f"{path} {name}", command.get_command(context, name))


def _flag_facts(option):
    facts = ["takes no value"] if option.is_flag else _value_facts(option)
    variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or []
    return facts + [f"is also set by {variable}" for variable in variables]


def _value_facts(parameter):
    facts = ["takes a value"]
    if not parameter.required:
        facts.append("may be left out")
    if parameter.multiple or parameter.nargs == -1:
        facts.append("may be repeated")
    if isinstance(parameter.default, str | int | float):
        facts.append(f"is {parameter.default!r} by default")
    if isinstance(parameter.type, click.Choice):
        facts += [f"may be {choice}" for choice in parameter.type.choices]
    return facts


def python_names(is_documented=lambda word: True):
    """Exported names, and those of their classes' members that `is_documented` accepts."""
    paths = list(DOCUMENTED_NAMES)
    for module in EXPORTING_MODULES:
        paths += [f"{module}.{name}" for name in importlib.import_module(module).__all__]
    found = {}
    for path in paths:
        module, _, name = path.rpartition(".")
        value = getattr(importlib.import_module(module), name)
        if inspect.isclass(value):
            found.update(_class_facts(path, value, is_documented))
        else:
            found[path] = _call_facts(value)
    return found


def _class_facts(path, cls, is_documented):
    # A handle's fields are the engine's own. Those of the other classes are stored, or shown in the docs.
    fields = () if path.startswith("aliquot.flow.") else _fields(cls)
    built_in_bases = [base for base in cls.__mro__ if base.__module__ == "builtins"]
    facts = [f"has the field {name}" for name in fields]
    facts += [f"is a kind of {base.__name__}" for base in built_in_bases if base is not object]
    if path.startswith("aliquot.kernels.sais."):
        facts.append(f"is pickled and hashed under {cls.__module__}")
    if is_documented(f"{cls.__name__}(") and not issubclass(cls, BaseException):
        facts += _call_facts(cls)
    yield path, facts
    for name, member in inspect.getmembers(cls):
        if name.startswith("_") or name in fields or any(hasattr(base, name) for base in built_in_bases):
            continue
        if path == "aliquot.sim.Machine" or is_documented(f".{name}") or is_documented(f"`{name}("):
            yield f"{path}.{name}", _call_facts(member) if inspect.isroutine(member) else []


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return getattr(cls, "__struct_fields__", None) or getattr(cls, "_fields", ())


def _call_facts(function):
    facts = []
    needed = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self":
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            facts.append(f"takes any number of arguments from position {position}")
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            facts.append("takes any keyword")
            continue
        name = f"argument {position}" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
        if parameter.kind is parameter.KEYWORD_ONLY:
            facts.append(f"takes {name} by keyword")
        else:
            facts.append(f"takes {name} at position {position}")
        if parameter.default is parameter.empty:
            needed.append(name)
        elif isinstance(parameter.default, str | int | float | tuple | None):
            facts.append(f"{name} is {parameter.default!r} by default")
    facts.append(f"needs {', '.join(needed) or 'no argument'}")
    return facts


def chart_values(tree):
    """Each key of the chart's values file or of its schema, with the choices that the schema allows."""
    import yaml

    chart = tree / "deploy/chart"
    found = {}
    schema = json.loads((chart / "values.schema.json").read_text())
    for key, choices in _schema_keys("", schema, schema):
        found[key] = ["is in the schema", *(f"may be {choice}" for choice in choices)]
    for key in _value_keys("", yaml.safe_load((chart / "values.yaml").read_text())):
        found.setdefault(key, []).append("has a default")
    return found


def _schema_keys(prefix, schema, root):
    for name, inner in schema.get("properties", {}).items():
        if "$ref" in inner:
            _, section, definition = inner["$ref"].split("/")
            inner = root[section][definition]
        yield prefix + name, inner.get("enum", [])
        yield from _schema_keys(f"{prefix}{name}.", inner, root)


def _value_keys(prefix, values):
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _value_keys(f"{prefix}{name}.", value)
