"""How a task is run. None of it changes what the task computes, so none of it is in the task's hash."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.quantity import duration_s, size_mib

Count = Annotated[int, Meta(ge=0, le=10**6)]
Settings = dict[str, Any]  # some of Resources' fields
_WRITTEN = {"memory": "memory_mib", "gpu_memory": "gpu_memory_mib", "time": "time_s"}


class Resources(Struct, frozen=True, omit_defaults=True):
    cpus: Annotated[int, Meta(ge=1, le=10**6)] = 1
    memory_mib: int | None = None
    time_s: int | None = None
    gpus: Count = 0
    gpu_memory_mib: int | None = None  # These two make it a slice of each GPU.
    gpu_cores: Annotated[int, Meta(ge=1, le=100)] | None = None
    scratch: bool = False
    debug: bool = False
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    grow: Annotated[float, Meta(ge=1, le=100)] = 1.0
    on_failure: Literal["stop", "finish", "ignore"] = "stop"
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    image: str | None = None
    # Slurm's
    account: str | None = None
    partition: str | None = None
    gpu_type: str | None = None
    shards: Count = 0
    options: tuple[str, ...] = ()
    # Kubernetes'
    pod: dict[str, Any] = {}

    @property
    def uses_gpu(self) -> bool:
        return bool(self.gpus or self.shards)

    def slice_flags(self) -> list[str]:
        """For `aliquot run`."""
        sizes = {"--gpus": self.gpus or 1, "--memory": self.gpu_memory_mib, "--cores": self.gpu_cores}
        return [f"{flag}={size}" for flag, size in sizes.items() if size]

    def for_attempt(self, attempt: int) -> "Resources":
        sizes = {name: getattr(self, name) for name in _WRITTEN.values()}
        factor = self.grow ** (attempt - 1)
        return (
            self
            if factor == 1
            else replace(self, **{name: size and math.ceil(size * factor) for name, size in sizes.items()})
        )


SETTING_NAMES = [*_WRITTEN, *(name for name in Resources.__struct_fields__ if name not in _WRITTEN.values())]


def parse_settings(written: Mapping[str, Any], others: Iterable[str] = ()) -> Settings:
    """`others` are the names that could also have been meant here."""
    from aliquot.support.documents import convert

    settings: Settings = {}
    for name, value in written.items():
        if name not in SETTING_NAMES:
            raise InputError(
                f"{name[:40]} is no setting.{suggestion(name, [*SETTING_NAMES, *others]) or ' Remove it.'}"
            )
        with located(name):
            if name in _WRITTEN and value is not None:
                settings[_WRITTEN[name]] = duration_s(value) if name == "time" else size_mib(value)
            elif name == "env" and isinstance(value, dict):
                if bad := [key for key in value if not is_variable_name(key)]:
                    raise InputError(f"{bad[0]!r:.40} can't be a variable's name.")
                settings[name] = {key: str(item) for key, item in value.items()}
            elif value is not None:
                settings[name] = [value] if name in ("setup", "options") and isinstance(value, str) else value
    typed = convert(settings, Resources)
    return {name: getattr(typed, name) for name in settings}


def is_variable_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def combine(layers: Iterable[Settings]) -> Resources:
    """Later layers win. They add to `setup` and `env`, and replace the rest."""
    merged: Settings = {}
    for layer in layers:
        added = {
            "setup": (*merged.get("setup", ()), *layer.get("setup", ())),
            "env": merged.get("env", {}) | layer.get("env", {}),
        }
        merged |= layer | added
    if "gpus" not in merged and merged.keys() & {"gpu_memory_mib", "gpu_cores"}:
        merged["gpus"] = 1
    return Resources(**merged)
