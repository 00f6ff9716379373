"""The columns that say which call each row of a combined table came from.

A plain column is an argument that is a number, text or a path, or such an entry of a dict. It is there even if all
calls have the same value. A derived column is there for anything else that differs between the calls.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from aliquot.flow.cache.values import digest_of
from aliquot.flow.output.summaries import Scalar, Summaries, Summary
from aliquot.flow.tasks import Handle, Runner
from aliquot.support.errors import InputError, suggestion
from aliquot.support.tables import spreadsheet_cell

Place = tuple[Any, ...]  # an argument's name, and the keys that lead to a part of it
Values = Sequence[Summary | None]  # what each call has at one place, or None if it has nothing there

_MOST_COLUMNS = 200  # that are derived from one argument
_MOST_HANDLES = 4  # that are followed back, one after another


class Labels(NamedTuple):
    rows: list[dict[str, Any]]  # for each call, its cells by the columns' names
    derived: list[str]  # the names that the user didn't write


class _Column(NamedTuple):
    name: str
    cells: Sequence[Scalar]
    place: Place = ()
    is_plain: bool = False


def label_calls(runner: Runner, handles: Sequence[Handle], chosen: Sequence[str] | None) -> Labels:
    """Return the columns named in `chosen`, or without it, enough to tell any two calls apart."""
    sweep = _Sweep(runner, handles)
    if chosen is None:
        columns = sweep.columns
    else:
        names = [chosen] if isinstance(chosen, str) else chosen
        by_name = {column.name: column for name in names for column in sweep.named(name)}
        columns = list(by_name.values())

    derived = [column.name for column in columns if not column.is_plain]
    rows = []
    for index, handle in enumerate(handles):
        row = {column.name: column.cells[index] for column in columns}
        if chosen is None and not derived:
            # These are part of the hash of the task that combines, so they keep the call's own order and gaps.
            row = {name: row[name] for name in handle.call.parameters if name in row}
        rows.append(row)
    return Labels(rows, derived)


class _Sweep:
    def __init__(self, runner: Runner, handles: Sequence[Handle]) -> None:
        self._handles = handles
        self._summaries = Summaries(runner)
        self._arguments = [self._summaries.of_call(handle) for handle in handles]
        self._plain_places = self._find_plain_places()
        self._tasks = _Column("task", [handle.call.task.name for handle in handles])
        self.columns = self._all_columns()

    def _find_plain_places(self) -> dict[str, list[Place]]:
        """Return, for each name among the calls' parameters, the places that it comes from."""
        places: dict[str, dict[Place, None]] = {}
        for handle, arguments in zip(self._handles, self._arguments, strict=True):
            found = defaultdict(list)
            for place in _scalar_places(arguments):
                found[str(place[-1])].append(place)
            for name in handle.call.parameters:
                if name in found:  # The entries of a very large dict are not.
                    places.setdefault(name, {}).update(dict.fromkeys(found[name]))
        return {name: list(each) for name, each in places.items()}

    def _all_columns(self) -> list[_Column]:
        columns = [column for name in self._plain_places for column in self._plain_columns(name)]
        covered = {column.place for column in columns}
        for name in _keys(self._arguments):
            columns += self._derived_columns((name,), covered)
        if len(set(self._tasks.cells)) > 1:
            columns.insert(0, self._tasks)
        if not self._tell_calls_apart(columns):
            columns.append(self._call_numbers())
        return _with_unique_names(columns)

    def _plain_columns(self, name: str) -> Iterator[_Column]:
        """Yield the column of this name, or one for each place where several arguments have the name."""
        places = self._plain_places[name]
        if len(places) == 1 or _are_alike([value for place in places for value in self._values_at(place)]):
            yield _Column(name, self._plain_cells(name, places[0]), places[0], is_plain=True)
            return
        for place in places:
            cells = _cells(self._values_at(place))
            yield _Column(_name_of(place), cells, place, is_plain=len(place) == 1)

    def _plain_cells(self, name: str, place: Place) -> list[Scalar]:
        cells: list[Scalar] = []
        for handle, value in zip(self._handles, self._values_at(place), strict=True):
            if value is None:
                cells.append(None)
            elif value.is_scalar:
                cells.append(handle.call.parameters.get(name, value.cell))
            else:
                cells.append(value.cell)
        return cells

    def _values_at(self, place: Place) -> Values:
        name, *keys = place
        values: Values = [arguments.get(name) for arguments in self._arguments]
        for key in keys:
            values = [parts.get(key) for parts in self._parts(values)]
        return values

    def _parts(self, values: Values) -> list[Mapping[Any, Summary]]:
        return [{} if value is None else self._summaries.parts_of(value) for value in values]

    def _derived_columns(self, place: Place, covered: Collection[Place]) -> list[_Column]:
        values = self._values_at(place)
        found = self._differences(place, values, covered, _MOST_HANDLES)
        columns = list(islice(found, _MOST_COLUMNS + 1))
        if len(columns) > _MOST_COLUMNS:
            return [_Column(_name_of(place), _digests(values), place)]
        return columns

    def _differences(
        self, place: Place, values: Values, covered: Collection[Place], handles_left: int
    ) -> Iterator[_Column]:
        """Yield a column for each place at or under this one where the calls differ."""
        if _are_alike(values):
            return
        name = _name_of(place)
        if _has_handle(values):
            if not handles_left:
                yield _Column(name, _digests(values), place)
                return
            handles_left -= 1

        if place not in covered and _cells_differ(values):
            yield _Column(name, _cells(values), place)
        if _look_alike(values):
            kinds = [None if value is None else value.kind for value in values]
            yield _Column(f"{name}.type", kinds, place)
        parts = self._parts(values)
        for key in _keys(parts):
            yield from self._differences((*place, key), [each.get(key) for each in parts], covered, handles_left)

    def _tell_calls_apart(self, columns: Sequence[_Column]) -> bool:
        calls_by_row: dict[str, str] = {}
        for index, handle in enumerate(self._handles):
            row = digest_of([spreadsheet_cell(column.cells[index]) for column in columns])
            if calls_by_row.setdefault(row, handle.call.digest) != handle.call.digest:
                return False
        return True

    def _call_numbers(self) -> _Column:
        numbers: dict[str, int] = {}
        for handle in self._handles:
            numbers.setdefault(handle.call.digest, len(numbers) + 1)
        return _Column("call", [numbers[handle.call.digest] for handle in self._handles])

    def named(self, name: str) -> list[_Column]:
        """Return the columns that a name stands for. It need not differ between the calls, as in a dry run."""
        plain = [column for column in self.columns if column.name == name and column.is_plain]
        if plain:
            return plain
        if name in self._plain_places:
            return [self._shared_column(name)]
        if place := self._place_named(name):
            return self._columns_under(place)
        for column in (*self.columns, self._tasks, self._call_numbers()):
            if column.name == name:
                return [column]
        known = [*(column.name for column in self.columns), *_keys(self._arguments)]
        raise InputError(f"{self._handles[0].call.label} has no argument {name}.{suggestion(name, known)}")

    def _shared_column(self, name: str) -> _Column:
        """Return one column for the entries of this name in several dicts, if in each call they agree."""
        places = self._plain_places[name]
        for values in zip(*map(self._values_at, places), strict=True):
            if not _are_alike(values):
                raise InputError(f"{name} could be {' or '.join(map(_name_of, places))}. Name those in columns=.")
        return _Column(name, self._plain_cells(name, places[0]), places[0], is_plain=True)

    def _place_named(self, name: str, above: Place = ()) -> Place | None:
        """Find the place that a dotted name stands for. A key may have dots of its own."""
        mappings = self._parts(self._values_at(above)) if above else self._arguments
        for key in _keys(mappings):
            if name == str(key):
                return (*above, key)
            if name.startswith(f"{key}.") and (place := self._place_named(name[len(f"{key}.") :], (*above, key))):
                return place
        return None

    def _columns_under(self, place: Place) -> list[_Column]:
        if columns := self._derived_columns(place, covered=()):
            return _with_unique_names(columns)
        values = self._values_at(place)
        parts = self._parts(values)
        if not parts[0] or _has_handle(values):
            return [_Column(_name_of(place), _cells(values), place)]
        return [column for key in parts[0] for column in self._columns_under((*place, key))]


def _scalar_places(arguments: Mapping[str, Summary]) -> Iterator[Place]:
    for name, argument in arguments.items():
        if argument.is_scalar:
            yield (name,)
        elif argument.is_dict:
            yield from ((name, key) for key, entry in argument.parts.items() if entry.is_scalar)


def _keys(mappings: Iterable[Mapping[Any, Summary]]) -> list[Any]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def _name_of(place: Place) -> str:
    return ".".join(map(str, place))


def _cells(values: Values) -> list[Scalar]:
    return [None if value is None else value.cell for value in values]


def _digests(values: Values) -> list[Scalar]:
    return [None if value is None else f"{value.kind} {digest_of(value.identity)[:12]}" for value in values]


def _has_handle(values: Values) -> bool:
    return any(value is not None and value.handle is not None for value in values)


def _are_alike(values: Values) -> bool:
    return len({value and (value.kind, value.identity) for value in values}) == 1


def _cells_differ(values: Values) -> bool:
    present = [value for value in values if value is not None]
    if all(value.parts for value in present):  # That a call lacks an object shows in the columns of its parts.
        values = present
    return len({spreadsheet_cell(cell) for cell in _cells(values)}) > 1


def _look_alike(values: Values) -> bool:
    """Return whether values of two types give the same cell, as 1 and "1" do."""
    kinds_by_text: dict[str, str] = {}
    for value in values:
        if value is None or value.is_dict:
            continue
        if kinds_by_text.setdefault(spreadsheet_cell(value.cell), value.kind) != value.kind:
            return True
    return False


def _with_unique_names(columns: Sequence[_Column]) -> list[_Column]:
    """Number a derived column whose name is taken, as `task` is by an argument of that name."""
    taken = {column.name for column in columns if column.is_plain}
    unique = []
    for column in columns:
        name = column.name
        number = 1
        while not column.is_plain and name in taken:
            number += 1
            name = f"{column.name}_{number}"
        taken.add(name)
        unique.append(column._replace(name=name))
    return unique
