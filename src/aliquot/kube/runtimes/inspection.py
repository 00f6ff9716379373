"""What would become of a device pod on this node, for each RuntimeClass. The agent and `aliquot doctor` both ask."""

from collections.abc import Collection, Mapping

from aliquot.drivers.base import Driver
from aliquot.drivers.engines import Engine
from aliquot.drivers.host_files import HostFiles
from aliquot.kube.objects.hand_off import HAND_OFFS_VERSION, NO_CLASS, HandOffs
from aliquot.kube.runtimes.running_engine import find_engine
from aliquot.model.hand_off import GpuNames, HandOff
from aliquot.support.errors import InputError

_MAX_CLASSES = 64


class Inspection:
    """One look at a node, for one driver's devices. `names` overrides the choice of how they are named."""

    def __init__(self, host: HostFiles, driver: Driver, device_ids: Collection[str], names: GpuNames | None) -> None:
        self._host = host
        self._driver = driver
        self._device_ids = device_ids
        self._names = names
        self.engine: Engine | None = None  # once it has been found and read

    async def run(self, handlers: Mapping[str, str] | None, engine_name: str | None = None) -> HandOffs:
        """`handlers` has each RuntimeClass's. Where it is None, classes are taken to be named as their handlers."""
        try:
            engine = await find_engine(self._host, engine_name)
            if engine is None:
                detail = f"no container runtime's settings are under {self._host.root}"
                return self._skipped(detail, "Run this on the node itself, or give --host-root.")
            inspector = self._driver.runtime_inspector(self._host, engine, self._device_ids, self._names)
        except InputError as error:
            return self._skipped(str(error).removesuffix("."), "Correct that, or run this as root.")
        self.engine = engine

        knows_every_class = handlers is not None
        if handlers is None:
            handlers = {handler: handler for handler in engine.programs}
        served_classes = sorted(name for name, handler in handlers.items() if handler in engine.programs)
        if len(served_classes) > _MAX_CLASSES:
            knows_every_class = False

        by_class = {NO_CLASS: inspector.hand_off(engine.default)}
        for name in served_classes[:_MAX_CLASSES]:
            by_class[name] = inspector.hand_off(handlers[name])
        other = inspector.hand_off_of_other_classes(may_have_a_handler=not knows_every_class)
        return HandOffs(version=HAND_OFFS_VERSION, by_class=by_class, other=other)

    def _skipped(self, detail: str, fix: str) -> HandOffs:
        hand_off = HandOff("skipped", detail[:1000], fix, names=self._names or "uuid")
        return HandOffs(version=HAND_OFFS_VERSION, by_class={}, other=hand_off)
