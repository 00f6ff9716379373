"""The Ascend chips, and the vNPU templates that each can be cut into."""

from msgspec import Struct
from msgspec.structs import replace


class Template(Struct, frozen=True):
    name: str
    memory_mib: int
    ai_cores: int
    ai_cpus: int = 0


class Variant(Struct, frozen=True):
    """One of the chips that share a name, and so a resource. DCMI tells them apart by this second name."""

    name: str
    memory_mib: int
    ai_cores: int
    templates: tuple[Template, ...]  # smallest first


class Chip(Struct, frozen=True):
    name: str  # as DCMI reports it
    word: str  # HAMi's commonWord, and our name for this kind of device
    allocatable_mib: int
    capacity_mib: int
    ai_cores: int
    ai_cpus: int | None
    templates: tuple[Template, ...]  # smallest first
    grouped: bool = False  # AI cores are handed out in groups of two, which one-core vNPUs share
    network_size: int | None = None  # chips with neighbouring physical ids share an HCCS ring, this many to each
    paired: bool = False  # whole chips are given as modules of two
    strict_rings: bool = False  # a container's chips must keep to the rings, and don't merely prefer to
    variants: tuple[Variant, ...] = ()
    has_half_size: bool = False  # Some have half the memory, and their templates half as much under the same names.
    sizes_vary: bool = False  # the figures above are those of the largest of many sizes
    other_templates: tuple[Template, ...] = ()  # the driver has these too, and we never choose them
    former_templates: tuple[Template, ...] = ()  # as HAMi and earlier releases had them, which running pods may hold

    @property
    def ring_size(self) -> int | None:
        """None where rings are no hard limit."""
        return self.network_size if self.strict_rings else None

    @property
    def slices_in_a_vm(self) -> bool:
        """Huawei's driver makes no vNPU of any 910 in a virtual machine."""
        return "910" not in self.name

    @property
    def has_soft_mode(self) -> bool:
        """A 950 has another runtime and another way of being shared, and the limiter knows neither."""
        return not self.name.startswith("Ascend950")

    def as_variant(self, name: str | None) -> "Chip":
        """With that variant's sizes. One that we don't know has no templates."""
        if name is None or not self.variants:
            return self
        variant = next((variant for variant in self.variants if variant.name == name), None)
        if variant is None:
            return replace(self, templates=())
        # A configuration's own templates stand wherever they are for that many cores.
        keeps_own = not self.templates or (bool(variant.templates) and variant.ai_cores == self.ai_cores)
        return replace(
            self,
            allocatable_mib=min(self.allocatable_mib, variant.memory_mib),
            capacity_mib=min(self.capacity_mib, variant.memory_mib),
            ai_cores=variant.ai_cores,
            templates=self.templates if keeps_own else variant.templates,
        )

    def is_half_size(self, memory_mib: int | None) -> bool:
        """Whether a chip with that much memory would make vNPUs that are smaller than our templates say."""
        return self.has_half_size and memory_mib is not None and memory_mib <= self.allocatable_mib // 2

    def formerly_sized(self, memory_mib: int) -> Template | None:
        """The template that HAMi and earlier releases list with exactly this memory, as pods' specs may have it."""
        for former in self.former_templates:
            current = self.template(former.name)
            if former.memory_mib == memory_mib and current and current.memory_mib != memory_mib:
                return current
        return None

    def percent(self, template: Template) -> int:
        return 100 * template.ai_cores // self.ai_cores

    def template(self, name: str) -> Template | None:
        return next((template for template in self.templates if template.name == name), None)

    def covering(self, memory_mib: int, cores: int) -> Template | None:
        """The smallest template with this much memory and this percentage of the AI cores."""
        for template in self.templates:
            if template.memory_mib >= memory_mib and self.percent(template) >= cores:
                return template
        return None


# Huawei's driver refuses these on every board, though HAMi's configuration lists them.
REFUSED_TEMPLATES = frozenset({"vir03_1c_8g"})

# Each is a name, MiB, AI cores and AI CPUs.
_FIRST_910 = (
    Template("vir02", 2048, 2, 1),
    Template("vir04", 4096, 4, 1),
    Template("vir08", 8192, 8, 3),
    Template("vir16", 16384, 16, 7),
)
_FORMER_910A = (
    Template("vir02", 2184, 2),
    Template("vir04", 4369, 4),
    Template("vir08", 8738, 8),
    Template("vir16", 17476, 16),
)
_24_CORES = (Template("vir06_1c_16g", 16384, 6, 1), Template("vir12_3c_32g", 32768, 12, 3))
_FORMER_910B2 = (Template("vir03_1c_8g", 8192, 3, 1),)
_64G = (Template("vir05_1c_16g", 16384, 5, 1), Template("vir10_3c_32g", 32768, 10, 3))
_32G = (Template("vir05_1c_8g", 8192, 5, 1), Template("vir10_3c_16g", 16384, 10, 3))
_OTHER_32G = (Template("vir10_3c_16g_nm", 16384, 10, 3), Template("vir10_4c_16g_m", 16384, 10, 4))
_310P = (Template("vir01", 3072, 1, 1), Template("vir02", 6144, 2, 2), Template("vir04", 12288, 4, 4))
_OTHER_310P = (
    Template("vir02_1c", 6144, 2, 1),
    Template("vir04_3c", 12288, 4, 3),
    Template("vir04_3c_ndvpp", 12288, 4, 3),
    Template("vir04_4c_dvpp", 12288, 4, 4),
)
_910C_VARIANTS = (
    Variant("9362", memory_mib=65536, ai_cores=20, templates=_64G),
    Variant("9363", memory_mib=32768, ai_cores=20, templates=()),  # Huawei lists no templates for it.
    Variant("9372", memory_mib=65536, ai_cores=20, templates=_64G),
    Variant("9381", memory_mib=65536, ai_cores=24, templates=_24_CORES),
    Variant("9382", memory_mib=65536, ai_cores=24, templates=_24_CORES),
    Variant("9391", memory_mib=65536, ai_cores=24, templates=_24_CORES),
    Variant("9392", memory_mib=65536, ai_cores=24, templates=_24_CORES),
)


def _first_910(name: str, word: str, ai_cores: int) -> Chip:
    return Chip(
        name,
        word,
        allocatable_mib=32768,
        capacity_mib=32768,
        ai_cores=ai_cores,
        ai_cpus=None,
        templates=_FIRST_910,
        network_size=4,
        strict_rings=True,
        has_half_size=True,
    )


def _910b(name: str, memory_mib: int, ai_cores: int, ai_cpus: int, templates: tuple[Template, ...]) -> Chip:
    word = f"Ascend{name}"
    return Chip(
        name,
        word,
        allocatable_mib=memory_mib,
        capacity_mib=memory_mib,
        ai_cores=ai_cores,
        ai_cpus=ai_cpus,
        templates=templates,
        network_size=8,
        strict_rings=True,
    )


def _310p(name: str, word: str, ai_cores: int, ai_cpus: int) -> Chip:
    return Chip(
        name,
        word,
        allocatable_mib=21527,
        capacity_mib=24576,
        ai_cores=ai_cores,
        ai_cpus=ai_cpus,
        templates=_310P,
        grouped=True,
        other_templates=_OTHER_310P,
    )


def _950(name: str, largest_mib: int) -> Chip:
    return Chip(
        name,
        name,
        allocatable_mib=largest_mib,
        capacity_mib=largest_mib,
        ai_cores=36,
        ai_cpus=None,
        templates=(),
        sizes_vary=True,
    )


_HAMIS_CHIPS = (
    replace(_first_910("910A", "Ascend910A", ai_cores=32), former_templates=_FORMER_910A),
    replace(
        _910b("910B2", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES), former_templates=_FORMER_910B2
    ),
    _910b("910B3", memory_mib=65536, ai_cores=20, ai_cpus=7, templates=_64G),
    _910b("910B4-1", memory_mib=65536, ai_cores=20, ai_cpus=7, templates=_64G),
    replace(_910b("910B4", memory_mib=32768, ai_cores=20, ai_cpus=7, templates=_32G), other_templates=_OTHER_32G),
    _310p("310P3", "Ascend310P", ai_cores=8, ai_cpus=7),
    Chip(
        "Ascend910",
        "Ascend910C",
        allocatable_mib=65536,
        capacity_mib=65536,
        ai_cores=20,
        ai_cpus=7,
        templates=_64G,
        paired=True,
        variants=_910C_VARIANTS,
    ),
)
# HAMi has no word for these, so a configuration may use ours for something else.
EXTRA_CHIPS = (
    _first_910("910ProA", "Ascend910ProA", ai_cores=32),
    _first_910("910PremiumA", "Ascend910PremiumA", ai_cores=32),
    _first_910("910ProB", "Ascend910ProB", ai_cores=30),
    _first_910("910B", "Ascend910B-gen1", ai_cores=30),  # Ascend910B has long meant the 910B3.
    _910b("910B1", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES),
    _910b("910B2C", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES),
    _310p("310P1", "Ascend310P1", ai_cores=10, ai_cpus=8),
    _310p("310P5", "Ascend310P5", ai_cores=8, ai_cpus=8),
    _310p("310P7", "Ascend310P7", ai_cores=8, ai_cpus=8),
    _950("Ascend950PR", largest_mib=131072),
    _950("Ascend950DT", largest_mib=147456),
)
CHIPS = (*_HAMIS_CHIPS, *EXTRA_CHIPS)

# Older names for a chip, to its word.
ALIASES = {"Ascend910": "Ascend910B3", "Ascend910B": "Ascend910B3"}
