"""Reads what HAMi's device plugins record on a node. No I/O."""

from collections.abc import Mapping

from aliquot.config.config import Config
from aliquot.vendors.ascend.kinds import ASCEND


def registrations(annotations: Mapping[str, str], config: Config) -> list[str]:
    """Return the annotations through which HAMi's plugins offer a node's GPUs and Ascend chips to its scheduler."""
    for_chips = [f"hami.io/node-register-{word}" for word in config.kinds_of(ASCEND)]
    return [key for key in ("hami.io/node-nvidia-register", *for_chips) if key in annotations]
