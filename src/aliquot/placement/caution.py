"""How strongly to keep devices and nodes whole, whatever the rest of the estimate of waste says.

That estimate is of a large cluster that will fill up with the mix seen so far, and from which nothing leaves. So it
bets: it opens an idle device to avoid a poor remainder, and a whole node for its CPU, and trusts later pods to fill
them. The bet is bad in three cases.

- Few sizes have been seen, as at first. They tend to come one Deployment after another, so the slice that a remainder
  waits for may never come. And with few sizes the fullest device that has room is nearly always the best one.
- The fleet is small, so that one large job which nobody foresaw matters more than all the remainders.
- Jobs leave. A poor remainder then soon grows, but a device or a node is whole again only once all its jobs have gone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.placement.prices import Floats, Ints

# Each holds fully up to its first count, and not at all from its second.
_FEW_SIZES = (3, 5)
_TINY_FLEET = (32, 64)  # devices
_SMALL_FLEET = (128, 256)

# For each device of a whole node. It outweighs any waste, so such a node is the last resort.
_WHOLE_NODE_COST = 2
# For each idle device of a node, so that the emptiest nodes are left to drain.
_IDLE_DEVICE_COST = 0.3
# For a node whose model pods have insisted on. A need that was seen counts for more than one that may come.
SCARCE_NODE_COST = 20


class Caution(NamedTuple):
    """Weights from 0 to 1. The defaults are for a kind of device of which nothing is known."""

    idle_devices: float = 1  # of opening one
    partly_used_devices: float = 1  # of leaving one half full
    whole_nodes: float = 1
    doubt_of_nodes: float = 1  # how little the estimate can say of which whole node a large job will need

    def of_devices(self, free_share: Floats, is_in_use: NDArray[np.bool_]) -> Floats:
        """Return the charge for each device. A weight of 1 for an idle one is more than any remainder can waste."""
        # This is highest at half full, so a slice raises it least on the fullest device that has room.
        partly_used = free_share * (1 - free_share)
        charge: Floats = self.idle_devices * is_in_use + self.partly_used_devices * partly_used
        return charge


def caution(size_count: int, device_count: int, turnover: float) -> Caution:
    """Return the weights for a mix with this many sizes of request, on a fleet of this many devices."""
    doubt = max(_holds(_FEW_SIZES, size_count), _holds(_TINY_FLEET, device_count))
    # A large fleet has whole nodes to spare, and is better served by sending hungry pods to them.
    doubt_of_nodes = doubt * _holds(_SMALL_FLEET, device_count)
    return Caution(
        idle_devices=doubt,
        partly_used_devices=max(doubt, turnover),
        whole_nodes=max(doubt_of_nodes, turnover),
        doubt_of_nodes=doubt_of_nodes,
    )


def _holds(bounds: tuple[int, int], count: int) -> float:
    return float(np.interp(count, bounds, (1, 0)))


def cost_of_using_nodes(whole_devices: Floats, idle_devices: Ints) -> Floats:
    """Return the charge for putting any pod on each node, at a weight of 1. Small nodes are opened before large."""
    return _WHOLE_NODE_COST * whole_devices + _IDLE_DEVICE_COST * idle_devices
