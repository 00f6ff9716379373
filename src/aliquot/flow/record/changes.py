"""Compares a record with the present, and says in the user's words what has changed."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from aliquot.flow.record import facts
from aliquot.flow.record.facts import Present
from aliquot.flow.record.footprint import CodeUse, Version
from aliquot.flow.record.launch import Launch, is_in_project
from aliquot.flow.record.packages import package_of


class Change(NamedTuple):
    text: str  # such as "data.csv changed"
    path: str = ""
    is_doubt: bool = False  # Nothing is known to have changed since the task ended, but nothing can be ruled out.
    is_others_edit: bool = False  # of the content of a file that it read


def changed_conditions(then: Launch, now: Launch) -> Iterator[Change]:
    if then.devices != now.devices:
        yield Change(f"it had {then.devices or 'no GPU'}, and now gets {now.devices or 'none'}")
    for name in sorted(then.conditions.keys() | now.conditions.keys()):
        if then.conditions.get(name) != now.conditions.get(name):
            yield Change(f"{name} changed")
    still_untracked = {now.portable(pattern) for pattern in now.untracked}
    for pattern in then.untracked:
        if then.portable(pattern) not in still_untracked:
            yield Change(f"{pattern} was untracked when it ran")


def changed_code(use: CodeUse, then: Version, now: Version) -> Iterator[Change]:
    if all(_text_of(name, then) == _text_of(name, now) for name in use.loaded):
        return
    before = then.footprint(use).parts()
    after = now.footprint(use).parts()
    for name in before:
        if name in after and before[name] != after[name]:
            yield Change(f"{name} changed")
    for name in sorted(after.keys() - before.keys()):
        yield Change(f"it may now use {name}")
    for name in sorted(before.keys() - after.keys()):
        yield Change(f"it no longer uses {name}")


def _text_of(name: str, version: Version) -> str | None:
    module = version.module_named(name)
    return module.text if module else None


def changed_facts(recorded: dict[str, str], then: Launch, now: Launch, present: Present) -> Iterator[Change]:
    # In a copy of a project, a path that is written out in full still leads to the original.
    is_copy = then.root != now.root and os.path.isdir(then.root) and not os.path.samefile(then.root, now.root)
    for key, before in recorded.items():
        kind, _, subject = key.partition(" ")
        after = present.value(kind, subject, now)
        place = now
        if after == before and is_copy and kind in facts.PATH_KINDS and is_in_project(subject):
            after = present.value(kind, subject, then)
            place = then
        if after == before or facts.is_untracked(kind, subject, now):
            continue
        if kind in facts.PATH_KINDS:
            yield _path_change(kind, place.absolute(subject), before, after, now.root)
        elif kind == facts.VARIABLES:
            yield from _variable_changes(before, after, now)
        else:
            yield Change(_name_change(kind, subject, before, after))


def unsteady_files(recorded: dict[str, str], launch: Launch) -> Iterator[Change]:
    for key, value in recorded.items():
        if value in (facts.UNSTEADY, facts.REWRITTEN):
            kind, _, subject = key.partition(" ")
            yield _path_change(kind, launch.absolute(subject), value, value, launch.root)


def _path_change(kind: str, path: str, before: str, after: str, root: str) -> Change:
    name = shown(path, root)
    is_content = kind in (facts.FILE, facts.SOURCE, facts.TIMES)
    if before in (facts.UNSTEADY, facts.REWRITTEN):
        return Change(f"{name} changed while it ran", path, True, is_content and before == facts.UNSTEADY)
    if kind == facts.PLUGINS:
        return Change("a package with plugins was installed or removed")
    if package := package_of(path):
        return Change(f"the package {package} {'is new' if before == facts.ABSENT else 'changed'}", path)
    if kind == facts.LINK:
        return Change(f"{name} leads to another place", path)
    if before == facts.ABSENT:
        return Change(f"{'the module ' if kind == facts.MODULE else ''}{name}, which it looked for, is new", path)
    if after == facts.ABSENT:
        return Change(f"{name} is gone", path)
    if kind == facts.LISTING:
        return Change(f"a file was added to or removed from {name}/", path)
    return Change(f"{name} changed", path, is_others_edit=is_content)


def _variable_changes(before: str, after: str, now: Launch) -> Iterator[Change]:
    different = set(before.split("\0")) ^ set(after.split("\0"))
    names = sorted({entry.partition("=")[0] for entry in different if entry})
    tracked = [name for name in names if not facts.is_untracked(facts.VARIABLE, name, now)]
    if tracked:
        yield Change(f"it may have read any variable, and these changed: {', '.join(tracked)}")


def _name_change(kind: str, name: str, before: str, after: str) -> str:
    if kind == facts.PYTHON:
        return f"Python changed from {before} to {after}"
    if kind == facts.VARIABLE:
        return f"the variable {name} changed"
    noun = "module" if kind == facts.IMPORT else kind
    return f"the {noun} {name} is now found in another place"


def shown(path: str, root: str) -> str:
    """Name a path from the project's folder, if it is in that."""
    relative = os.path.relpath(path, root)
    return path if relative.split("/")[0] == ".." else relative
