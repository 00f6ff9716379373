"""How HAMi names its metrics, for the scheduler and the exporter alike."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

HamiNames = Literal["current", "legacy"]  # legacy: the older names as well

ZONE = ("zone", "vGPU")  # on every series


class HamiFamily(NamedTuple):
    """Labels are in the order of the values that fill them. An empty one is left out."""

    name: str
    help: str
    labels: tuple[str, ...]
    old_name: str | None = None
    old_labels: tuple[str, ...] = ()

    def series(self, values: Sequence[object], legacy: bool) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name and labels of one series, and with `legacy` its older ones too."""
        if self.name:
            yield self.name, _filled(self.labels, values)
        if legacy and self.old_name:
            yield self.old_name, _filled(self.old_labels, values)


def hami_names(current: bool, legacy: bool) -> HamiNames | None:
    if legacy:
        return "legacy"
    return "current" if current else None


def device_type(model: str, always: bool = False) -> str:
    """Return a GPU's model with HAMi's prefix. Its monitor always adds that, and its scheduler only if it is absent."""
    if model.startswith("NVIDIA") and not always:
        return model
    return f"NVIDIA-{model}"


def _filled(labels: Sequence[str], values: Sequence[object]) -> dict[str, str]:
    return {label: str(value) for label, value in zip(labels, values, strict=False) if label}
