"""Finds the table's row for each of many nodes."""

from collections.abc import Collection
from itertools import repeat

import numpy as np

from aliquot.placement.prices import Ints

NO_ROW = -1
_MOST_FOLLOWED = 16
_FEW_NODES = 256  # Looking up so few is not worth saving.


class NodeRows:
    """Looking up thousands of names costs more than the rest of a refusal, and a plan offers the same for each pod.

    So the answer for a tuple of names, which can't change, is kept up to date as its nodes move between rows.
    """

    def __init__(self, row_of: dict[str, int]) -> None:
        self._row_of = row_of
        self._followed: dict[int, tuple[Collection[str], dict[str, int], Ints]] = {}  # by the id of the tuple

    def of(self, nodes: Collection[str]) -> Ints:
        """Return each node's row, or NO_ROW. The array is not the caller's to change."""
        if id(nodes) in self._followed:
            _, _, row_ids = self._followed[id(nodes)]
            return row_ids
        row_ids = np.fromiter(map(self._row_of.get, nodes, repeat(NO_ROW)), np.int64, len(nodes))
        if isinstance(nodes, tuple) and len(nodes) > _FEW_NODES:
            positions = {name: position for position, name in enumerate(nodes)}
            if len(positions) == len(nodes):
                self._followed[id(nodes)] = (nodes, positions, row_ids)
            if len(self._followed) > _MOST_FOLLOWED:
                del self._followed[next(iter(self._followed))]  # the oldest
        return row_ids

    def moved(self, name: str) -> None:
        for _, positions, row_ids in self._followed.values():
            if name in positions:
                row_ids[positions[name]] = self._row_of.get(name, NO_ROW)
