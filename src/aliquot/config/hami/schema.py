"""The keys of HAMi's configuration files, and of the section that Aliquot adds to them.

HAMi reads device-config.yaml with a YAML library that minds letter case. It reads the files for single nodes,
config.json and node-config.yaml, as Go reads JSON, with keys in any case.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from aliquot.config.autoscaling import AutoscalingSettings
from aliquot.config.dra import DraSettings
from aliquot.config.platforms import PlatformSettings
from aliquot.config.queue import QueueSettings
from aliquot.model.device import Natural, Positive
from aliquot.model.hand_off import GpuNames
from aliquot.support.schema import ForeignSection

_Scaling = Annotated[float, Meta(gt=0, le=100)]
_Slots = Annotated[int, Meta(ge=1, le=1000)]
_Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,50}$")]
_Namespace = Annotated[str, Meta(pattern=r"\A[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\Z")]
_Devices = Annotated[float, Meta(ge=0, le=10**7)]
_Resource = Annotated[str, Meta(pattern=r"^([a-z0-9.-]+/[A-Za-z0-9_.-]+)?$")]


class MigInstances(ForeignSection):
    unused_keys = ("core", "count", "memory")

    name: str


class MigGeometries(ForeignSection, rename="camel"):
    """Up to HAMi 2.9. Each geometry is one way of cutting a whole GPU."""

    models: list[str] = []
    allowed_geometries: list[list[MigInstances]] = []


class MigProfiles(ForeignSection):
    models: list[str] = []
    profiles: list[str] = []


class NvidiaSection(ForeignSection, rename="camel"):
    unused_keys = ("enableNumaTopology", "libCudaLogLevel", "overwriteEnv")

    resource_count_name: _Resource = ""
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""
    resource_memory_percentage_name: _Resource = ""
    resource_priority_name: _Resource = ""
    default_memory: Natural = 0
    default_cores: Annotated[int, Meta(ge=0, le=100)] = 0
    default_gpus: Natural = field(default=1, name="defaultGPUNum")
    memory_factor: Natural = 1
    device_split_count: _Slots = 10
    device_memory_scaling: _Scaling = 1
    device_core_scaling: _Scaling = 1
    pre_configured_device_memory: Natural = 0
    disable_core_limit: bool = False
    gpu_core_policy: Literal["", "default", "force", "disable"] = ""
    runtime_class_name: str = ""
    known_mig_geometries: list[MigGeometries] | None = None
    mig_profile_allowlist: list[MigProfiles] | None = None


class TemplateEntry(Struct, rename={"ai_core": "aiCore", "ai_cpu": "aiCPU"}):
    name: _Word
    memory: Positive
    ai_core: Positive
    ai_cpu: Natural = 0


class ChipEntry(ForeignSection, rename="camel"):
    unused_keys = ("overwriteEnv",)

    chip_name: str
    common_word: _Word
    memory_allocatable: Positive
    ai_core: Positive
    memory_capacity: Natural = 0
    ai_cpu: Natural = field(default=0, name="aiCPU")
    resource_name: _Resource = ""
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""
    memory_factor: Natural = 1
    runtime_class_name: str = ""
    super_pod: bool = False
    templates: list[TemplateEntry] = []


# As in HAMi, 0 leaves it unset, and any other figure under 1 counts as 1.
_SoftScaling = Annotated[float, Meta(le=1000)]


class VnpusSection(ForeignSection, rename="camel"):
    hami_vnpu_core: bool | None = None
    hami_vnpu_mode: str = ""  # Later releases have this in its place.
    device_split_count: Annotated[int, Meta(ge=0, le=1000)] = 0
    device_core_scaling: _SoftScaling = 0
    configs: list[ChipEntry] = []


class _NodeSection(ForeignSection):
    @classmethod
    def accepts_any_case(cls, key: str) -> bool:
        return True


class DeviceFilter(_NodeSection):
    uuid: list[str] = []
    index: list[int] = []


class NvidiaNode(_NodeSection, rename=lambda name: name.replace("_", "")):
    unused_keys = ("enablegetpreferredallocation", "enablenumatopology", "libcudaloglevel")

    name: str
    operating_mode: str = ""
    mig_strategy: str = ""
    device_split_count: _Slots | None = None
    device_memory_scaling: _Scaling | None = None
    device_core_scaling: _Scaling | None = None
    pre_configured_device_memory: Natural = 0
    filter_devices: DeviceFilter = field(default_factory=DeviceFilter)


# Unknown keys are refused, or the nodes file of `aliquot plan` would pass for a list of these.
class AscendNode(_NodeSection, forbid_unknown_fields=True):
    name: str
    soft_slicing: bool | None = field(default=None, name="hami-vnpu-core")
    mode: str = field(default="", name="hamiVnpuMode")
    soft_core_scaling: _SoftScaling = field(default=0, name="deviceCoreScaling")  # It has no effect on templates.
    slots: Annotated[int, Meta(ge=0, le=1000)] = field(default=0, name="vDeviceCount")
    filter_devices: DeviceFilter = field(default_factory=DeviceFilter, name="filterDevices")


class TeamEntry(Struct, forbid_unknown_fields=True):
    name: _Word
    namespaces: Annotated[list[_Namespace], Meta(min_length=1)] | None = None  # None: the one of the team's name
    # These two are in devices, by the resource that counts them.
    guarantee: dict[str, _Devices] = {}
    ceiling: dict[str, _Devices] = {}
    weight: Annotated[float, Meta(ge=0.001, le=10**6)] = 1
    external: bool = False


class AliquotSection(Struct, forbid_unknown_fields=True, rename="camel"):
    aliases: dict[_Word, str] = {}
    ascend_runtime_class_name: str = ""
    keep_templates: list[_Word] = []
    enforce_rings: bool = True
    always_slice: bool = False
    gpu_names: Literal["auto", GpuNames] | None = None
    gpu_names_by_node: dict[str, Literal["auto", GpuNames]] = {}
    avoid_failing_runtimes: bool | None = None
    teams: list[TeamEntry] | None = None
    queue: QueueSettings | None = None
    platforms: PlatformSettings | None = None
    autoscaling: AutoscalingSettings | None = None
    dra: DraSettings | None = None


class ConfigFile(ForeignSection):
    unused_keys = (
        "amd",
        "awsneuron",
        "biren",
        "cambricon",
        "enflame",
        "hygon",
        "iluvatar",
        "iluvatars",
        "kunlun",
        "metax",
        "mthreads",
        "vastai",
    )

    nvidia: NvidiaSection | None = None
    vnpus: VnpusSection | list[ChipEntry] | None = None  # a list up to HAMi 2.8
    nodeconfig: list[NvidiaNode] = []
    nodes: list[AscendNode] = []
    aliquot: AliquotSection = field(default_factory=AliquotSection)

    @classmethod
    def accepts_any_case(cls, key: str) -> bool:
        return key in ("nodeconfig", "nodes")
