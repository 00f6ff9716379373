"""The Ascend chips that can be simulated, as Huawei's driver has them.

These figures are kept apart from the product's catalog, so that a mistake in the catalog shows on the simulator.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.vendors.ascend.catalog import Chip, Template


class Family(IntEnum):
    """The numbers are those in native/sim/npu.h."""

    ASCEND_310P = 1
    ASCEND_910A = 2
    ASCEND_910B = 4
    ASCEND_910C = 8
    ASCEND_950 = 16


class NpuModel(NamedTuple):
    chip: Chip
    memory_mib: int
    family: Family = Family.ASCEND_910B
    variant: str = ""
    product: str = ""

    @property
    def shares_a_card(self) -> bool:
        return self.family == Family.ASCEND_910C or "Duo" in self.product


# A template is its name, its MiB, its AI cores and its AI CPUs.
_FIRST_910 = (
    Template("vir02", 2048, 2, 1),
    Template("vir04", 4096, 4, 1),
    Template("vir08", 8192, 8, 3),
    Template("vir16", 16384, 16, 7),
)
_24_CORES = (Template("vir06_1c_16g", 16384, 6, 1), Template("vir12_3c_32g", 32768, 12, 3))
_20_CORES = (Template("vir05_1c_16g", 16384, 5, 1), Template("vir10_3c_32g", 32768, 10, 3))
_20_CORES_32G = (
    Template("vir05_1c_8g", 8192, 5, 1),
    Template("vir10_3c_16g", 16384, 10, 3),
    Template("vir10_3c_16g_nm", 16384, 10, 3),
    Template("vir10_4c_16g_m", 16384, 10, 4),
)
# By name, the AI cores and the AI CPUs. Each core comes with an eighth of the memory.
_310P_SHAPES = {
    "vir01": (1, 1),
    "vir02": (2, 2),
    "vir02_1c": (2, 1),
    "vir04": (4, 4),
    "vir04_3c": (4, 3),
    "vir04_3c_ndvpp": (4, 3),
    "vir04_4c_dvpp": (4, 4),
}


def _model(
    family: Family,
    name: str,
    memory_mib: int,
    ai_cores: int,
    ai_cpus: int | None,
    templates: tuple[Template, ...],
    variant: str = "",
) -> NpuModel:
    chip = Chip(name, name, memory_mib, memory_mib, ai_cores, ai_cpus, templates)
    return NpuModel(chip, memory_mib, family, variant)


def _first_910(name: str, ai_cores: int, memory_mib: int = 32768) -> NpuModel:
    # The templates' sizes are for a chip with 32 GiB.
    templates = tuple(
        replace(template, memory_mib=template.memory_mib * memory_mib // 32768) for template in _FIRST_910
    )
    return _model(Family.ASCEND_910A, name, memory_mib, ai_cores, None, templates)


def _310p(name: str, ai_cores: int, ai_cpus: int, product: str = "Atlas 300I Pro", is_48g: bool = False) -> NpuModel:
    memory_mib = 44280 if is_48g else 21527
    mib_per_core = 6144 if is_48g else 3072
    templates = []
    for template_name, (cores, cpus) in _310P_SHAPES.items():
        templates.append(Template(template_name, cores * mib_per_core, cores, cpus))
    model = _model(Family.ASCEND_310P, name, memory_mib, ai_cores, ai_cpus, tuple(templates))
    return model._replace(product=product)


def _910c(variant: str, ai_cores: int, memory_mib: int, templates: tuple[Template, ...]) -> NpuModel:
    return _model(Family.ASCEND_910C, "Ascend910", memory_mib, ai_cores, 7, templates, variant)


NPU_MODELS = {
    "Ascend910A": _first_910("910A", ai_cores=32),
    "Ascend910A-16GB": _first_910("910A", ai_cores=32, memory_mib=16384),
    "Ascend910ProA": _first_910("910ProA", ai_cores=32),
    "Ascend910PremiumA": _first_910("910PremiumA", ai_cores=32),
    "Ascend910ProB": _first_910("910ProB", ai_cores=30),
    "Ascend910B-gen1": _first_910("910B", ai_cores=30),
    "Ascend910B1": _model(Family.ASCEND_910B, "910B1", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES),
    "Ascend910B2": _model(Family.ASCEND_910B, "910B2", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES),
    "Ascend910B2C": _model(Family.ASCEND_910B, "910B2C", memory_mib=65536, ai_cores=24, ai_cpus=6, templates=_24_CORES),
    "Ascend910B3": _model(Family.ASCEND_910B, "910B3", memory_mib=65536, ai_cores=20, ai_cpus=7, templates=_20_CORES),
    "Ascend910B4-1": _model(
        Family.ASCEND_910B, "910B4-1", memory_mib=65536, ai_cores=20, ai_cpus=7, templates=_20_CORES
    ),
    "Ascend910B4": _model(
        Family.ASCEND_910B, "910B4", memory_mib=32768, ai_cores=20, ai_cpus=7, templates=_20_CORES_32G
    ),
    "Ascend910C": _910c("9372", ai_cores=20, memory_mib=65536, templates=_20_CORES),
    "Ascend910C-9362": _910c("9362", ai_cores=20, memory_mib=65536, templates=_20_CORES),
    "Ascend910C-9363": _910c("9363", ai_cores=20, memory_mib=32768, templates=()),
    "Ascend910C-9372": _910c("9372", ai_cores=20, memory_mib=65536, templates=_20_CORES),
    "Ascend910C-9381": _910c("9381", ai_cores=24, memory_mib=65536, templates=_24_CORES),
    "Ascend910C-9382": _910c("9382", ai_cores=24, memory_mib=65536, templates=_24_CORES),
    "Ascend910C-9391": _910c("9391", ai_cores=24, memory_mib=65536, templates=_24_CORES),
    "Ascend910C-9392": _910c("9392", ai_cores=24, memory_mib=65536, templates=_24_CORES),
    "Ascend950PR": _model(
        Family.ASCEND_950, "Ascend950PR", memory_mib=131072, ai_cores=36, ai_cpus=6, templates=(), variant="9599"
    ),
    "Ascend950PR-957c": _model(
        Family.ASCEND_950, "Ascend950PR", memory_mib=86016, ai_cores=28, ai_cpus=5, templates=(), variant="957c"
    ),
    "Ascend950DT": _model(
        Family.ASCEND_950, "Ascend950DT", memory_mib=147456, ai_cores=36, ai_cpus=6, templates=(), variant="9591"
    ),
    "Ascend310P": _310p("310P3", ai_cores=8, ai_cpus=7),
    "Ascend310P-48GB": _310p("310P3", ai_cores=8, ai_cpus=7, product="Atlas 300V Pro", is_48g=True),
    "Ascend310P-Duo": _310p("310P3", ai_cores=8, ai_cpus=7, product="Atlas 300I Duo"),
    "Ascend310P1": _310p("310P1", ai_cores=10, ai_cpus=8),
    "Ascend310P5": _310p("310P5", ai_cores=8, ai_cpus=8),
    "Ascend310P7": _310p("310P7", ai_cores=8, ai_cpus=8),
}
