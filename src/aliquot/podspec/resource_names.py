"""Which kind of device, and which of its dimensions, a resource name stands for."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from aliquot.config.config import Config, Resources
from aliquot.support.errors import InputError, suggestion

# Names that mean a device of ours even when we can't serve them. NVIDIA's network resources are not among them.
_VENDOR_NAMES = r"nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu)"


class Meaning(NamedTuple):
    kind: str
    role: str  # a field of Resources


class ResourceNames:
    def __init__(self, config: Config) -> None:
        self._exact: dict[str, Meaning] = {}
        for alias, word in config.aliases.items():
            self._add(word, Resources.ascend(f"huawei.com/{alias}"))
        for kind in config.kinds.values():
            self._add(kind.name, kind.resources)
        self._folded = {name.lower(): name for name in self._exact}
        others = [name.replace(".", "[.]") + "$" for name in self._folded if not re.match(_VENDOR_NAMES, name)]
        # The API server matches on this too, so it keeps to what RE2 and CEL strings allow.
        self.pattern = f"^({'|'.join([_VENDOR_NAMES, *others])})"
        self._ours = re.compile(self.pattern)

    def _add(self, kind: str, resources: Resources) -> None:
        self._exact.update({name: Meaning(kind, role) for role, name in resources.by_role().items()})

    def is_ours(self, name: str) -> bool:
        return self._ours.match(name.lower()) is not None

    def resolve(self, name: str, beside: Iterable[str], warnings: list[str]) -> Meaning:
        """The meaning of one of our names, forgiving the slips in HAMi's 2024 guide."""
        if name in self._exact:
            return self._exact[name]
        folded = _fold(name)
        if folded == "huawei.com/ascend310" and any(_fold(n).startswith("huawei.com/ascend310p-") for n in beside):
            folded = "huawei.com/ascend310p"
        if spelling := self._folded.get(folded):
            warnings.append(f"read {name} as {spelling}.")
            return self._exact[spelling]
        if folded.startswith("nvidia.com/mig"):
            raise InputError(f"{name}: MIG is not supported. Ask for a GPU with a memory limit instead.")
        if folded.startswith("nvidia.com/mps") or folded.endswith(".shared"):
            raise InputError(f"{name}: MPS and replicas are not supported. Ask for a GPU with a memory limit instead.")
        hint = suggestion(name, self._exact) or " Check the name against the device configuration."
        raise InputError(f"{name} is not a resource that Aliquot serves.{hint}")


def _fold(name: str) -> str:
    return name.lower().replace("huawe.com/", "huawei.com/")
