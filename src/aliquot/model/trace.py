"""A workload and its nodes, in the columns of Alibaba's 2023 GPU-sharing trace."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError, located
from aliquot.support.tables import parse_rows

WHOLE = 1000  # a device, in `gpu_milli`
MAX_PODS = 200_000
MAX_NODES = 20_000
MAX_GPUS = 64  # on a node, or for a pod
_MAX_AMOUNT = 10**9

_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")


class TracePod(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int  # of the host
    gpus: int
    gpu_milli: int  # of each
    models: frozenset[str] = frozenset()  # Empty allows all.

    @property
    def total_milli(self) -> int:
        return self.gpus * self.gpu_milli


class TraceNode(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


def parse_pods(data: bytes) -> list[TracePod]:
    pods = []
    for line, row in _records(data, _POD_COLUMNS, "pods", MAX_PODS):
        with located(f"line {line}"):
            gpus = _whole(row, "num_gpu", MAX_GPUS)
            share = _whole(row, "gpu_milli", WHOLE, least=1) if gpus else 0
            models = frozenset(filter(None, map(str.strip, row.get("gpu_spec", "").split("|"))))
            pods.append(TracePod(_name(row, "name"), *_host(row), gpus, share, models))
    return pods


def parse_nodes(data: bytes) -> list[TraceNode]:
    nodes: dict[str, TraceNode] = {}
    for line, row in _records(data, _NODE_COLUMNS, "nodes", MAX_NODES):
        with located(f"line {line}"):
            if (name := _name(row, "sn")) in nodes:
                raise InputError(f"the node {name[:80]} appears twice. Rename or remove one.")
            nodes[name] = node = TraceNode(name, *_host(row), _whole(row, "gpu", MAX_GPUS), row["model"])
            if node.gpus and not node.model:
                raise InputError(f"{name[:80]} has GPUs and no model. Name one, or remove the row if it is a total.")
    if not any(node.gpus for node in nodes.values()):
        raise InputError("no node has a GPU. Give each node's count under gpu.")
    return list(nodes.values())


def _records(data: bytes, columns: tuple[str, ...], what: str, most: int) -> Iterator[tuple[int, dict[str, str]]]:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Keep only the columns that are read, or fewer rows.")
    rows = parse_rows(data)
    line, header = next(rows, (1, []))
    header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in header]
    for column in (*columns, "gpu_spec"):
        if header.count(column) > 1:
            raise InputError(f"line {line}: the column {column} appears twice. Remove one.")
        if column in columns and column not in header:
            raise InputError(f"line {line}: no column {column}. Start a file of {what} with {','.join(columns)}.")
    count = 0
    for count, (line, row) in enumerate(rows, 1):
        if count > most:
            raise InputError(f"line {line}: more than {most:,} {what}. Replay a part of them.")
        yield line, dict(zip(header, map(str.strip, row), strict=True))
    if not count:
        raise InputError(f"no {what}. Put a row for each under the header.")


def _name(row: dict[str, str], column: str) -> str:
    # Names are written out unchanged, and a spreadsheet would run one that starts like a formula.
    if (name := row[column])[:1] in ("", "=", "+", "-", "@"):
        raise InputError(f"{column} is {name[:80]!r}. Give a name that starts with a letter or a digit.")
    return name


def _host(row: dict[str, str]) -> tuple[int, int]:
    return _whole(row, "cpu_milli", _MAX_AMOUNT), _whole(row, "memory_mib", _MAX_AMOUNT)


def _whole(row: dict[str, str], column: str, most: int, least: int = 0) -> int:
    # pandas writes 8 as 8.0, but 8.000 may be eight thousand.
    is_number = re.fullmatch(r"\+?[0-9]+([.,]00?|([.,][0-9]+)?[eE][-+]?[0-9]+)?", row[column])
    if not is_number or not least <= (value := float(row[column].replace(",", "."))) <= most or value % 1:
        raise InputError(f"{column} is {row[column][:40]!r}. Give a whole number from {least} to {most}, in digits.")
    return int(value)
