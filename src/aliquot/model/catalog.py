"""The Ascend chips, and the vNPU templates that each can be cut into."""

from msgspec import Struct


class Template(Struct, frozen=True):
    name: str
    memory_mib: int
    ai_cores: int
    ai_cpus: int = 0


class Chip(Struct, frozen=True):
    name: str  # as DCMI reports it
    word: str  # HAMi's commonWord, and our name for this kind of device
    allocatable_mib: int
    capacity_mib: int
    ai_cores: int
    ai_cpus: int | None
    templates: tuple[Template, ...]  # smallest first
    grouped: bool = False  # AI cores are handed out in groups of two, which one-core vNPUs share
    network_size: int | None = None  # chips with neighbouring physical ids share a network, this many to each
    paired: bool = False  # whole chips are given as modules of two

    def percent(self, template: Template) -> int:
        return 100 * template.ai_cores // self.ai_cores

    def template(self, name: str) -> Template | None:
        return next((template for template in self.templates if template.name == name), None)

    def covering(self, memory_mib: int, cores: int) -> Template | None:
        """The smallest template with this much memory and this percentage of the AI cores."""
        return next((t for t in self.templates if t.memory_mib >= memory_mib and self.percent(t) >= cores), None)


_910A = (
    Template("vir02", 2184, 2),
    Template("vir04", 4369, 4),
    Template("vir08", 8738, 8),
    Template("vir16", 17476, 16),
)
_910B2 = (
    Template("vir03_1c_8g", 8192, 3, 1),
    Template("vir06_1c_16g", 16384, 6, 1),
    Template("vir12_3c_32g", 32768, 12, 3),
)
_64G = (Template("vir05_1c_16g", 16384, 5, 1), Template("vir10_3c_32g", 32768, 10, 3))
_32G = (Template("vir05_1c_8g", 8192, 5, 1), Template("vir10_3c_16g", 16384, 10, 3))
_310P = (Template("vir01", 3072, 1, 1), Template("vir02", 6144, 2, 2), Template("vir04", 12288, 4, 4))

CHIPS = (
    Chip("910A", "Ascend910A", 32768, 32768, 32, None, _910A, network_size=4),
    Chip("910B2", "Ascend910B2", 65536, 65536, 24, 6, _910B2, network_size=4),
    Chip("910B3", "Ascend910B3", 65536, 65536, 20, 7, _64G, network_size=4),
    Chip("910B4-1", "Ascend910B4-1", 65536, 65536, 20, 7, _64G, network_size=4),
    Chip("910B4", "Ascend910B4", 32768, 32768, 20, 7, _32G, network_size=4),
    Chip("310P3", "Ascend310P", 21527, 24576, 8, 7, _310P, grouped=True),
    Chip("Ascend910", "Ascend910C", 65536, 65536, 20, 7, _64G, paired=True),
)

# Older names for a chip, to the name that DCMI reports.
ALIASES = {"Ascend910": "910B3", "Ascend910B": "910B3"}
