"""What would become of a GPU pod on this node, for each RuntimeClass. The agent and `aliquot doctor` both ask here."""

import posixpath
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from aliquot.config.config import GpuNames
from aliquot.kube.objects.hand_off import HAND_OFFS_VERSION, NO_CLASS, HandOff, HandOffs
from aliquot.drivers.engines import Engine, find_engine
from aliquot.drivers.host_files import HostFiles
from aliquot.drivers.nvidia.container_toolkit import PACKAGED_CONFIG, RUNTIME, Toolkit
from aliquot.support.errors import InputError

_OPERATOR_DIR = "/usr/local/nvidia/toolkit"
_RUNTIMES_WITHOUT_GPUS = ("runc", "crun", "ascend-docker-runtime")
# Without any of these, what is seen may not be the machine that has the GPUs.
_SIGNS_OF_NVIDIA = ("/dev/nvidiactl", "/run/nvidia", _OPERATOR_DIR, PACKAGED_CONFIG)
_MAX_CLASSES = 64


class Inspection:
    """One look at a node. `names` overrides the choice of how GPUs are named."""

    def __init__(self, host: HostFiles, uuids: Collection[str], names: GpuNames | None) -> None:
        self._host, self._uuids, self._names = host, uuids, names
        self.engine: Engine | None = None

    async def run(self, handlers: Mapping[str, str] | None, engine_name: str | None = None) -> HandOffs:
        """`handlers` has each RuntimeClass's. Where it is None, classes are taken to be named as their handlers."""
        try:
            self.engine = await find_engine(self._host, engine_name)
        except InputError as error:
            return self._not_seen(str(error).removesuffix("."), "Correct that, or run this as root.")
        if (engine := self.engine) is None:
            detail = f"no container runtime's settings are under {self._host.root}"
            return self._not_seen(detail, "Run this on the node itself, or give --host-root.")

        by_class = {NO_CLASS: self._under(engine, engine.default)}
        named = {handler: handler for handler in engine.programs} if handlers is None else handlers
        served = sorted(name for name, handler in named.items() if handler in engine.programs)
        for name in served[:_MAX_CLASSES]:
            by_class[name] = self._under(engine, named[name])

        other = HandOff("failed", f"{engine.name} has no runtime for that RuntimeClass", self._advice(engine))
        if self._nvidia_handlers(engine) and (handlers is None or len(served) > _MAX_CLASSES):
            detail = "it isn't known which of the node's runtimes that RuntimeClass means"
            other = HandOff("skipped", detail, "Run aliquot doctor on the cluster, and let agents list RuntimeClasses.")
        return HandOffs(HAND_OFFS_VERSION, by_class, self._concluded(engine, other))

    def _not_seen(self, detail: str, fix: str) -> HandOffs:
        return HandOffs(HAND_OFFS_VERSION, {}, HandOff("skipped", detail[:1000], fix, self._names or "uuid"))

    def _under(self, engine: Engine, handler: str) -> HandOff:
        configured = engine.programs.get(handler, handler)
        program = self._host.program(configured) or configured
        if _is_nvidias(configured) or _is_nvidias(program):
            found = self._through_toolkit(engine, program)
        elif engine.hook:
            found = self._through_toolkit(engine, engine.hook)
        elif posixpath.basename(configured) in _RUNTIMES_WITHOUT_GPUS:
            which = "default runtime" if handler == engine.default else "runtime"
            found = HandOff("failed", f"{engine.name}'s {which} {handler} is not NVIDIA's", self._advice(engine))
        elif self._nvidia_handlers(engine):
            # Such as gVisor, Kata or a site's own script.
            detail = f"{engine.name}'s runtime {handler} is {configured}, which may not give GPUs to containers"
            found = HandOff("warning", detail, self._advice(engine))
        else:
            # Never certain, since that program may do the toolkit's work.
            detail = f"{engine.name} doesn't use {RUNTIME}"
            return HandOff("failed", detail, self._advice(engine), self._names or "uuid")
        return self._concluded(engine, found)

    def _through_toolkit(self, engine: Engine, program: str) -> HandOff:
        if engine.is_running and program.startswith("/") and not self._host.exists(program):
            return HandOff("failed", f"{program} doesn't exist", "Install the NVIDIA Container Toolkit again.")
        try:
            return Toolkit(self._host, program, is_hook=program == engine.hook).hand_off(self._uuids, self._names)
        except InputError as error:
            return HandOff("failed", str(error).removesuffix(".")[:1000], "Correct that, or run this as root.")

    def _concluded(self, engine: Engine, found: HandOff) -> HandOff:
        """With what follows from how sure the look at the engine was."""
        if engine.doubt and found.status == "ok":
            detail = f"{engine.name} {engine.doubt}. By its files, {found.detail}"
            found = HandOff("warning", detail, f"Run this as root, or restart {engine.name}.", found.names)
        is_certain = engine.is_running and any(map(self._host.exists, _SIGNS_OF_NVIDIA))
        return replace(found, names=self._names or found.names, closed=found.status == "failed" and is_certain)

    def _nvidia_handlers(self, engine: Engine) -> list[str]:
        """The one that follows the toolkit's own mode comes first."""
        handlers = [handler for handler, program in engine.programs.items() if _is_nvidias(program)]
        return sorted(handlers, key=lambda handler: (handler != "nvidia", handler))

    def _advice(self, engine: Engine) -> str:
        if handlers := self._nvidia_handlers(engine):
            return (
                f"Give GPU pods the RuntimeClass of the handler {handlers[0]}: "
                f"set runtimeClasses.nvidia.name={handlers[0]} in the chart, or nvidia.runtimeClassName in --config."
            )
        if self._host.exists(_OPERATOR_DIR):
            return "Set cdi.nriPluginEnabled=false in the GPU Operator, or see the log of its toolkit's pod."
        return f"Install the NVIDIA Container Toolkit, run nvidia-ctk runtime configure, and restart {engine.name}."


def _is_nvidias(program: str) -> bool:
    return posixpath.basename(program).startswith(RUNTIME)
