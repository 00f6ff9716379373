"""The requests seen lately, from which the least-waste policy expects the next ones."""

from collections import OrderedDict
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from aliquot.model.request import JobRequest, Request, Selector

WINDOW = 4096  # enough to know a 1% shape to a sixth of itself, and few enough to follow a mix that shifts
_MOST_BETWEEN_FITS = WINDOW // 4


class Shape(NamedTuple):
    request: Request
    selector: Selector  # of models only


class Job(NamedTuple):
    shapes: tuple[Shape, ...]
    cpu_milli: int
    host_memory_bytes: int


class Mix:
    def __init__(self) -> None:
        self._jobs: OrderedDict[str, Job] = OrderedDict()
        self._new = 0
        self._held = 0
        self._turnover = 0.0

    def learn(self, id: str, demand: JobRequest) -> None:
        """A job that is tried again counts once."""
        lasting = [claim.request for claim in demand.containers if claim.role != "init"]
        if lasting and id not in self._jobs:
            shapes = tuple(shape_of(request, demand) for request in lasting)
            self._jobs[id] = Job(shapes, demand.cpu_milli, demand.host_memory_bytes)
            self._new += 1
            if len(self._jobs) > WINDOW:
                self._jobs.popitem(last=False)

    @property
    def has_moved(self) -> bool:
        """Whether it has doubled, or a quarter of it is new, since it was last taken."""
        return self._new >= max(1, min(len(self._jobs) - self._new, _MOST_BETWEEN_FITS))

    def turnover(self, held: Collection[str]) -> float:
        """How many jobs have lately left for each that was placed, from 0 to 1. Ask just before `take`."""
        if self.has_moved and (placed := sum(id in held for id in islice(reversed(self._jobs), self._new))):
            self._turnover = min(1, max(0, 1 - (len(held) - self._held) / placed))
        self._held = len(held)
        return self._turnover

    def take(self) -> list[Job]:
        self._new = 0
        return list(self._jobs.values())


def shape_of(request: Request, demand: JobRequest) -> Shape:
    selector = demand.preferences.selector(request.kind)
    return Shape(request, Selector(selector.models, selector.not_models))
