"""How a task is run."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.quantity import duration_s, size_mib

Count = Annotated[int, Meta(ge=0, le=10**6)]
Settings = dict[str, Any]  # some of Resources' fields
# Settings that are written with a unit, and the fields that they become.
_WITH_UNITS = {
    "memory": "memory_mib",
    "gpu_memory": "gpu_memory_mib",
    "npu_memory": "npu_memory_mib",
    "time": "time_s",
    "grace": "grace_s",
}
_GROWING = ("memory_mib", "gpu_memory_mib", "npu_memory_mib", "time_s")  # on a retry
_GPU_FIELDS = ("gpus", "gpu_memory_mib", "gpu_cores", "shards")
_NPU_FIELDS = ("npus", "npu_memory_mib", "npu_cores")
DEFAULT_GRACE_S = 120  # for a task with a checkpoint, or a quarter of its time limit if that is less
LEAST_GRACE_S = 10  # between SIGTERM and a SIGKILL of ours


class Resources(Struct, frozen=True, omit_defaults=True):
    cpus: Annotated[int, Meta(ge=1, le=10**6)] = 1
    memory_mib: int | None = None
    time_s: int | None = None
    gpus: Count = 0
    gpu_memory_mib: int | None = None  # These two make it a slice of each GPU.
    gpu_cores: Annotated[int, Meta(ge=1, le=100)] | None = None
    npus: Count = 0  # Ascend chips
    npu_type: str | None = None
    npu_memory_mib: int | None = None  # These two make it a slice, except on Slurm.
    npu_cores: Annotated[int, Meta(ge=1, le=100)] | None = None
    scratch: bool = False
    debug: bool = False
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    grow: Annotated[float, Meta(ge=1, le=100)] = 1.0
    on_failure: Literal["stop", "finish", "ignore"] = "stop"
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    image: str | None = None
    conda: str | None = None  # an environment's name or folder
    cache: bool = True
    untracked: tuple[str, ...] = ()  # patterns of the files and variables whose changes rerun nothing
    checkpoint: bool = False
    grace_s: int | None = None  # how long before its time limit a task with a checkpoint is told to stop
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

    @property
    def uses_device(self) -> bool:
        return self.uses_gpu or bool(self.npus)

    @property
    def kill_wait_s(self) -> int:
        """How long the task may take to end, once it has been told to from outside."""
        default_s = DEFAULT_GRACE_S if self.checkpoint else 0
        return max(self.grace_s or default_s, LEAST_GRACE_S)

    @property
    def device_noun(self) -> str | None:
        """The kind of device that it asks for, as a vendor's `noun` has it."""
        if self.npus:
            return "NPU"
        return "GPU" if self.uses_gpu else None

    def slice_flags(self) -> list[str]:
        """Return the flags that ask `aliquot run` for this task's share of the devices."""
        if self.npus:
            sizes = {"--npus": self.npus, "--memory": self.npu_memory_mib, "--cores": self.npu_cores}
        else:
            sizes = {"--gpus": self.gpus or 1, "--memory": self.gpu_memory_mib, "--cores": self.gpu_cores}
        return [f"{flag}={size}" for flag, size in sizes.items() if size]

    def without_devices(self) -> "Resources":
        defaults = Resources()
        return replace(self, **{field: getattr(defaults, field) for field in (*_GPU_FIELDS, *_NPU_FIELDS)})

    def for_attempt(self, attempt: int) -> "Resources":
        """Return these resources with their memory and time multiplied by `grow` for each retry."""
        factor = self.grow ** (attempt - 1)
        if factor == 1:
            return self
        grown = {}
        for field in _GROWING:
            if size := getattr(self, field):
                grown[field] = math.ceil(size * factor)
        return replace(self, **grown)


SETTING_NAMES = [*_WITH_UNITS, *(name for name in Resources.__struct_fields__ if name not in _WITH_UNITS.values())]


def parse_settings(written: Mapping[str, Any], others: Iterable[str] = ()) -> Settings:
    """Check and convert settings. `others` are more names to suggest for one that is unknown."""
    from aliquot.support.documents import convert

    settings: Settings = {}
    for name, value in written.items():
        if name not in SETTING_NAMES:
            hint = suggestion(name, [*SETTING_NAMES, *others]) or " Remove it."
            raise InputError(f"{name[:40]} is no setting.{hint}")
        if value is not None:
            with located(name):
                settings[_WITH_UNITS.get(name, name)] = _field_value(name, value)
    typed = convert(settings, Resources)
    if _asks_for(_GPU_FIELDS, settings) and _asks_for(_NPU_FIELDS, settings):
        raise InputError("a task takes GPUs or Ascend chips. Ask for one kind.")
    return {name: getattr(typed, name) for name in settings}


def _asks_for(fields: Iterable[str], settings: Settings) -> bool:
    return any(settings.get(field) for field in fields)


def _field_value(name: str, written: Any) -> Any:
    if name in ("time", "grace"):
        return duration_s(written)
    if name in ("memory", "gpu_memory", "npu_memory"):
        return size_mib(written)
    if name in ("setup", "options", "untracked") and isinstance(written, str):
        return [written]
    if name == "env" and isinstance(written, dict):
        for variable in written:
            if not is_variable_name(variable):
                raise InputError(f"{variable!r:.40} can't be a variable's name.")
        return {variable: str(value) for variable, value in written.items()}
    return written


def is_variable_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def combine(layers: Iterable[Settings]) -> Resources:
    """Later layers win. They add to `setup`, `env` and `untracked`, and replace the rest.

    One that asks for GPUs drops the Ascend chips of those before it, and the other way round.
    """
    merged: Settings = {}
    for layer in layers:
        for asked, dropped in ((_GPU_FIELDS, _NPU_FIELDS), (_NPU_FIELDS, _GPU_FIELDS)):
            if _asks_for(asked, layer):
                merged = {field: value for field, value in merged.items() if field not in dropped}
        setup = (*merged.get("setup", ()), *layer.get("setup", ()))
        env = merged.get("env", {}) | layer.get("env", {})
        untracked = (*merged.get("untracked", ()), *layer.get("untracked", ()))
        merged.update(layer, setup=setup, env=env, untracked=untracked)
    if "gpus" not in merged and merged.keys() & {"gpu_memory_mib", "gpu_cores"}:
        merged["gpus"] = 1
    if "npus" not in merged and merged.keys() & {"npu_memory_mib", "npu_cores"}:
        merged["npus"] = 1
    return Resources(**merged)
