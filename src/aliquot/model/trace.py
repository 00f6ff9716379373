"""A workload and its nodes, in the columns of Alibaba's 2023 GPU-sharing trace."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError, located
from aliquot.support.tables import column_names, parse_rows

WHOLE = 1000  # a device, in `gpu_milli`
MAX_PODS = 200_000
MAX_NODES = 20_000
MAX_GPUS = 64  # on a node, or for a pod
_MAX_AMOUNT = 10**9
_MAX_SECONDS = 10**10  # A Unix time is less, and one in milliseconds is more.
# pandas writes 8 as 8.0, but 8.000 may be eight thousand.
_WHOLE_NUMBER = re.compile(r"\+?[0-9]+([.,]00?|([.,][0-9]+)?[eE][-+]?[0-9]+)?")

_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIME_COLUMNS = ("creation_time", "deletion_time")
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


class TimedPod(NamedTuple):
    pod: TracePod
    created_s: int
    lifetime_s: int | None  # None: it is never deleted


class TraceNode(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


def parse_pods(data: bytes) -> list[TracePod]:
    pods = []
    for line, row in _records(data, _POD_COLUMNS, "pods", MAX_PODS, optional=("gpu_spec",)):
        with located(f"line {line}"):
            pods.append(_pod(row))
    return pods


def parse_timed_pods(data: bytes) -> list[TimedPod]:
    pods = []
    for line, row in _records(data, _POD_COLUMNS + _TIME_COLUMNS, "timed pods", MAX_PODS, optional=("gpu_spec",)):
        with located(f"line {line}"):
            pods.append(_timed_pod(row))
    return pods


def parse_nodes(data: bytes) -> list[TraceNode]:
    nodes: dict[str, TraceNode] = {}
    for line, row in _records(data, _NODE_COLUMNS, "nodes", MAX_NODES):
        with located(f"line {line}"):
            node = _node(row)
            if node.name in nodes:
                raise InputError(f"the node {node.name[:80]} appears twice. Rename or remove one.")
            nodes[node.name] = node
    if not any(node.gpus for node in nodes.values()):
        raise InputError("no node has a GPU. Give each node's count under gpu.")
    return list(nodes.values())


def _pod(row: dict[str, str]) -> TracePod:
    gpus = _whole(row, "num_gpu", MAX_GPUS)
    gpu_milli = _whole(row, "gpu_milli", WHOLE, least=1) if gpus else 0
    models = [model.strip() for model in row.get("gpu_spec", "").split("|")]
    return TracePod(
        name=_name(row, "name"),
        cpu_milli=_whole(row, "cpu_milli", _MAX_AMOUNT),
        memory_mib=_whole(row, "memory_mib", _MAX_AMOUNT),
        gpus=gpus,
        gpu_milli=gpu_milli,
        models=frozenset(model for model in models if model),
    )


def _timed_pod(row: dict[str, str]) -> TimedPod:
    pod = _pod(row)
    created_s = _whole(row, "creation_time", _MAX_SECONDS, unit=" of seconds")
    if not row["deletion_time"]:
        return TimedPod(pod, created_s, lifetime_s=None)
    deleted_s = _whole(row, "deletion_time", _MAX_SECONDS, unit=" of seconds")
    if deleted_s < created_s:
        raise InputError(
            f"deletion_time {deleted_s} is before creation_time {created_s}. Leave it empty for a pod that never ends."
        )
    return TimedPod(pod, created_s, deleted_s - created_s)


def _node(row: dict[str, str]) -> TraceNode:
    node = TraceNode(
        name=_name(row, "sn"),
        cpu_milli=_whole(row, "cpu_milli", _MAX_AMOUNT),
        memory_mib=_whole(row, "memory_mib", _MAX_AMOUNT),
        gpus=_whole(row, "gpu", MAX_GPUS),
        model=row["model"],
    )
    if node.gpus and not node.model:
        raise InputError(f"{node.name[:80]} has GPUs and no model. Name one, or remove the row if it is a total.")
    return node


def _records(
    data: bytes, required: tuple[str, ...], noun: str, max_rows: int, optional: tuple[str, ...] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number, and its cells under their columns' names."""
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // 2**20} MiB. Keep only the columns that are read, or fewer rows.")
    rows = parse_rows(data)
    line, header = next(rows, (1, []))
    with located(f"line {line}"):
        columns = column_names(header, known=required + optional)
        for column in required:
            if column not in columns:
                raise InputError(f"no column {column}. Start a file of {noun} with {','.join(required)}.")

    count = 0
    for line, cells in rows:
        count += 1
        if count > max_rows:
            raise InputError(f"line {line}: more than {max_rows:,} {noun}. Replay a part of them.")
        yield line, {column: cell.strip() for column, cell in zip(columns, cells, strict=True)}
    if count == 0:
        raise InputError(f"no {noun}. Put a row for each under the header.")


def _name(row: dict[str, str], column: str) -> str:
    name = row[column]
    # Names are written out unchanged, and a spreadsheet would run one that starts like a formula.
    if not name or name.startswith(("=", "+", "-", "@")):
        raise InputError(f"{column} is {name[:80]!r}. Give a name that starts with a letter or a digit.")
    return name


def _whole(row: dict[str, str], column: str, most: int, least: int = 0, unit: str = "") -> int:
    text = row[column]
    if _WHOLE_NUMBER.fullmatch(text):
        value = float(text.replace(",", "."))
        if least <= value <= most and value.is_integer():
            return int(value)
    raise InputError(f"{column} is {text[:40]!r}. Give a whole number{unit} from {least} to {most}, in digits.")
