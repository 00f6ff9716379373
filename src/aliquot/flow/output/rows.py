"""Reads the rows of a program's CSV file as they were written, and tells them from its comments."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from aliquot.flow.output.headers import Header, find_header
from aliquot.flow.output.records import Dialect, Record, Records, is_number, possible_dialects
from aliquot.support.errors import InputError, located

# Is told of a line that could be read another way: the file, the line's number, and what was done with it.
Report = Callable[[Path, int, str], None]

_SAMPLE_ROWS = 100


def read_rows(path: Path, report: Report) -> Iterator[list[str]]:
    """Yield the header and then the rows, each as long as the header. The file may be of any size."""
    with located(str(path)):
        dialect = _dialect_of(path)
        yield from _Table(path, dialect, report).rows()


def _dialect_of(path: Path) -> Dialect:
    """Return the first possible dialect in which the whole file is a table."""
    dialects = possible_dialects(path)
    if len(dialects) == 1:
        return dialects[0]
    errors = []
    for dialect in dialects:
        try:
            for _ in _Table(path, dialect, report=lambda *_: None).rows():
                pass
        except InputError as error:
            errors.append(error)
        else:
            return dialect
    raise errors[0]


class _Table:
    """One reading of a file."""

    def __init__(self, path: Path, dialect: Dialect, report: Report) -> None:
        self._path = path
        self._dialect = dialect
        self._report = report
        self._has_comments = False  # so far
        self._starts_rows_with_numbers = False

    def rows(self) -> Iterator[list[str]]:
        records = Records(self._path, self._dialect)
        sample = _sample(records)
        header = self._header(sample)
        if header is None:
            self._report(self._path, 1, "should be a header, but the file is empty, so its task has no rows")
            return
        start = sample.index(header.record)
        below = sample[start + 1 :]
        plain = [record for record in below if record.is_plain]
        names = _without_padding(header, plain)

        for record in sample[:start]:
            if not record.is_empty:
                self._skip_comment(record, len(names))
        if header.doubt:
            self._report(self._path, header.record.number, header.doubt)
        if len(names) == 1 and _look_like_a_table(plain):
            self._report(self._path, header.record.number, "was taken as a header. If it is a title, start it with #")
        self._has_comments |= header.is_comment
        self._starts_rows_with_numbers = bool(plain) and all(is_number(record.cells[0]) for record in plain)
        yield names
        yield from self._body(chain(below, records), header, len(names))

    def _header(self, sample: list[Record]) -> Header | None:
        if self._dialect.delimiter == " ":
            # The space after numpy.savetxt's # separates no names, and people put commas between those.
            for index, record in enumerate(sample):
                if record.has_comment_mark:
                    names = record.line[1:].replace(",", " ").split()
                    sample[index] = record._replace(cells=names or ["#"])
        return find_header(sample)

    def _body(self, records: Iterator[Record], header: Header, width: int) -> Iterator[list[str]]:
        empty_lines: list[int] = []  # since the last row of a table with one column
        last_row: Record | None = None
        for record in records:
            if width == 1 and not record.line.strip("\r\n"):
                empty_lines.append(record.number)
                continue
            row = self._row(record, header, width)
            if row is None:
                continue
            # Polars and R write a missing value so, when it is alone in its row.
            for number in empty_lines:
                self._report(self._path, number, "is empty, and was kept as a missing value")
                yield [""]
            empty_lines.clear()
            last_row = record
            yield row
        if last_row and width > 1 and last_row.is_empty:  # It may be a spreadsheet's padding, and no missing values.
            self._report(self._path, last_row.number, "is the last row and has only empty cells, and was kept")
        for number in empty_lines:
            self._report(self._path, number, "is empty and below the last value, and was left out")

    def _row(self, record: Record, header: Header, width: int) -> list[str] | None:
        """Return the record's cells, or None for a comment or a blank line."""
        cells = record.cells
        fits = len(cells) >= width and not any(cells[width:])
        if record.starts_with_hash and (not fits or self._is_comment_among_numbers(record)):
            self._skip_comment(record, width)
            return None
        if fits:
            return cells[:width]
        if record.is_empty:
            return None
        problem = f"line {record.number} has {len(cells)} cells, and the header has {width}."
        if width == 1:
            problem += f" If line {header.record.number} is a title, start it with #."
        raise InputError(problem)

    def _is_comment_among_numbers(self, record: Record) -> bool:
        """Stan's mass matrix and numpy.savetxt's footer may happen to be as wide as the header."""
        return record.has_comment_mark and self._has_comments and self._starts_rows_with_numbers

    def _skip_comment(self, record: Record, width: int) -> None:
        if record.spans_lines:
            raise InputError(f"line {record.number} starts with #, and opens a quote that ends below it. Close it.")
        self._has_comments = True
        if len(record.cells) == width or not record.has_comment_mark:
            self._report(self._path, record.number, "starts with #, and was left out as a comment")


def _sample(records: Iterator[Record]) -> list[Record]:
    """Take the first records: enough to hold the header and some rows, however many comments come first."""
    sample = []
    rows = 0
    for record in records:
        sample.append(record)
        if record.is_plain:
            rows += 1
        if rows == _SAMPLE_ROWS:
            break
    return sample


def _without_padding(header: Header, rows: Sequence[Record]) -> list[str]:
    """Return the header's names, less the empty columns that a spreadsheet adds beyond the last."""
    names = list(header.names)
    while len(names) > 1 and not names[-1]:
        if any(any(row.cells[len(names) - 1 :]) for row in rows):
            break
        names.pop()
    if len(names) > 1 and not any(names[1:]):
        raise InputError(f"line {header.record.number} names only the first column. If it is a title, start it with #.")
    return names


def _look_like_a_table(rows: Sequence[Record]) -> bool:
    """Return whether rows that were read as one column all have the same number of semicolons or of tabs."""
    for delimiter in ";\t":
        counts = {row.line.count(delimiter) for row in rows}
        if len(rows) > 1 and len(counts) == 1 and counts != {0}:
            return True
    return False
