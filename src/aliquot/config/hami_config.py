"""Reads HAMi's device configuration: the bare files, or the ConfigMaps that hold them."""

from collections.abc import Iterable

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.config.hami import additions, ascend, nvidia, teams
from aliquot.config.hami.sections import PartReader
from aliquot.support.errors import InputError, located
from aliquot.vendors.ascend.catalog import REFUSED_TEMPLATES

# Each step goes through all the files before the next starts, because overrides and aliases refer to what the device
# sections define, whichever file came first.
_STEPS = (
    nvidia.with_gpus,
    ascend.with_chips,
    ascend.with_chip_mode,
    nvidia.with_gpu_nodes,
    ascend.with_chip_nodes,
    additions.with_aliases,
    additions.with_chip_settings,
    additions.with_runtime_settings,
    additions.with_cluster_settings,
    nvidia.with_mig_warnings,
    teams.with_teams,
)


def parse_config(files: Iterable[tuple[str, bytes]]) -> Config:
    """Lay each file, given by its name and content, over the built-in configuration.

    Keys that were passed over are named in the result's `warnings`.
    """
    files = list(files)
    try:
        return _parse(files, fold_case=True)
    except InputError as error:
        # Earlier releases passed over keys in another letter case. A file that worked then must not stop a
        # cluster's scheduler or agents after an upgrade, so it is read as they read it.
        try:
            config = _parse(files, fold_case=False)
        except InputError:
            raise error from None
        warning = f"{error} Until then, no key in another letter case is read."
        return replace(config, warnings=(warning, *config.warnings))


def _parse(files: list[tuple[str, bytes]], *, fold_case: bool) -> Config:
    reader = PartReader(fold_case=fold_case)
    for name, data in files:
        reader.read(name, data)

    config = Config(warnings=tuple(reader.warnings))
    for step in _STEPS:
        for part in reader.parts:
            with located(part.place):
                config = step(config, part.file)

    if repeated := _repeated_resource(config):
        raise InputError(f"{reader.parts[0].place}: the resource {repeated} has two meanings. Give each its own name.")
    kept = {name for part in reader.parts for name in part.file.aliquot.keep_templates}
    return ascend.without_templates(ascend.with_default_mode(config), REFUSED_TEMPLATES - kept)


def _repeated_resource(config: Config) -> str | None:
    names = [name.lower() for kind in config.kinds.values() for name in kind.resources.by_role().values()]
    return next((name for name in names if names.count(name) > 1), None)
