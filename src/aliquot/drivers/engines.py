"""Which program the node's container engine runs for each runtime handler."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

import grpc
from msgspec import Struct, field

from aliquot.kube.client import kubelet
from aliquot.drivers.host_files import HostFiles
from aliquot.support.documents import convert, load_documents
from aliquot.support.errors import InputError, located

CONTAINERD, CRIO, DOCKER = "containerd", "cri-o", "docker"  # as a Node's status names them

_DEFAULT_HOOK_DIRS = ["/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d"]  # CRI-O's


class Engine(NamedTuple):
    name: str
    default: str  # the handler of pods that have no RuntimeClass
    programs: dict[str, str]  # by handler
    hook: str | None = None  # NVIDIA's OCI hook, if the engine runs it for every container
    doubt: str | None = None  # why the engine in use may have other settings than these
    files: tuple[str, ...] = ()  # that they were read from

    @property
    def is_running(self) -> bool:
        """Whether these are known to be the settings of the engine in use."""
        return self.doubt is None


class _Install(NamedTuple):
    engine: str
    socket: str
    files: tuple[str, ...]


# A node may have several. The last is also Docker's own, so the others count first.
_INSTALLS = (
    _Install(
        CONTAINERD, "/run/k3s/containerd/containerd.sock", ("/var/lib/rancher/*/agent/etc/containerd/config.toml",)
    ),
    _Install(CONTAINERD, "/run/k0s/containerd.sock", ("/etc/k0s/containerd.toml",)),
    _Install(
        CONTAINERD,
        "/var/snap/microk8s/common/run/containerd.sock",
        ("/var/snap/microk8s/current/args/containerd.toml",),
    ),
    _Install(CRIO, "/run/crio/crio.sock", ("/etc/crio/crio.conf", "/etc/crio/crio.conf.d/*")),
    _Install(DOCKER, "/run/cri-dockerd.sock", ("/etc/docker/daemon.json",)),
    _Install(
        CONTAINERD, "/run/containerd/containerd.sock", ("/etc/containerd/config.toml", "/etc/containerd/conf.d/*.toml")
    ),
)


class _Runtime(Struct):
    """One handler, in the words of any of the engines."""

    options: dict[str, Any] = {}  # containerd's
    runtime_type: str = ""  # in containerd's files
    running_type: str = field(default="", name="runtimeType")  # in containerd's answer
    runtime_path: str = ""  # CRI-O's
    path: str = ""  # Docker's

    def containerd_program(self) -> str:
        shim = self.running_type or self.runtime_type or "io.containerd.runc.v2"
        return str(self.options.get("BinaryName") or ("runc" if ".runc." in shim else shim))


class _Runtimes(Struct):
    default: str = field(default="runc", name="defaultRuntimeName")
    runtimes: dict[str, _Runtime] = {}


class _Status(Struct):
    containerd: _Runtimes


class _Hook(Struct):
    hook: _Runtime = field(default_factory=_Runtime)


async def find_engine(host: HostFiles, name: str | None = None) -> Engine | None:
    """The engine that runs pods, of that name if one is given. Raises InputError if its settings can't be read."""
    installs = [install for install in _INSTALLS if name in (None, install.engine)]
    for install in installs:
        if not host.exists(install.socket):
            continue
        if install.engine != CONTAINERD:
            return _check_restarted(host, install.socket, _read_files(host, install))
        # Its files may have changed since it started, and its versions merge them in different ways.
        answer = await _ask_containerd(host, install.socket)
        return answer or _read_files(host, install)._replace(doubt="doesn't tell its settings")
    # Many nodes have Docker's settings, and few run pods with it.
    for install in sorted(installs, key=lambda each: each.engine == DOCKER):
        if any(host.glob(pattern) for pattern in install.files):
            return _read_files(host, install)._replace(doubt=f"has no socket at {install.socket}")
    return None


def _check_restarted(host: HostFiles, socket: str, engine: Engine) -> Engine:
    """An engine reads its files as it starts, which is when it makes its socket."""
    started_at = host.changed_at(socket)
    for path in engine.files:
        if host.changed_at(path) > started_at:
            return engine._replace(doubt=f"was started before {path} last changed")
    return engine


async def _ask_containerd(host: HostFiles, socket: str) -> Engine | None:
    request = kubelet.MESSAGES["StatusRequest"](verbose=True)
    try:
        reply = await kubelet.call(host.local(socket), "/runtime.v1.RuntimeService/Status", request, "StatusResponse")
        info = {entry.key: entry.value for entry in reply.info}
        settings = convert(_json(info.get("config", "")), _Status).containerd
    except (grpc.RpcError, InputError):
        return None
    programs = {handler: runtime.containerd_program() for handler, runtime in settings.runtimes.items()}
    return Engine(CONTAINERD, settings.default, programs)


def _read_files(host: HostFiles, install: _Install) -> Engine:
    paths = [path for pattern in install.files for path in host.glob(pattern)]
    default, runtimes = "runc", {"runc": _Runtime()}
    hook_dirs = _DEFAULT_HOOK_DIRS
    for path, document in _documents(host, paths, install.engine):
        with located(path):
            # containerd's versions keep these under different plugins' names.
            for key, value in _entries(document):
                if key in ("default_runtime_name", "default_runtime", "default-runtime"):
                    default = convert(value, str) or default
                elif key == "runtimes":
                    runtimes |= convert(value, dict[str, _Runtime])
                elif key == "hooks_dir":
                    hook_dirs = convert(value, list[str])
    if install.engine == CONTAINERD:
        programs = {handler: runtime.containerd_program() for handler, runtime in runtimes.items()}
        return Engine(CONTAINERD, default, programs)
    # CRI-O looks for a program of the handler's name.
    programs = {handler: runtime.runtime_path or runtime.path or handler for handler, runtime in runtimes.items()}
    hook = _nvidia_hook(host, hook_dirs) if install.engine == CRIO else None
    return Engine(install.engine, default, {default: default} | programs, hook, files=tuple(paths))


def _documents(host: HostFiles, paths: list[str], engine: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each file once, and after them the files that they import."""
    remaining, seen = list(paths), set(paths)
    while remaining:
        path = remaining.pop(0)
        document = _json_file(host, path) if engine == DOCKER else host.toml(path)
        yield path, document
        with located(path):
            imports = convert(document.get("imports", []), list[str])
        for pattern in imports:
            imported = host.glob(posixpath.join(posixpath.dirname(path), pattern))
            remaining += [each for each in imported if each not in seen]
            seen.update(imported)


def _entries(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A table's keys and values, and those of the tables within it."""
    for key, value in table.items():
        yield key, value
        if isinstance(value, dict) and key != "runtimes":
            yield from _entries(value)


def _nvidia_hook(host: HostFiles, folders: list[str]) -> str | None:
    """The GPU Operator sets CRI-O up so when CDI is off."""
    for folder in folders:
        for path in host.glob(f"{folder}/*nvidia*.json"):
            document = _json_file(host, path)
            with located(path):
                program = convert(document, _Hook).hook.path
            if "nvidia-container" in program:
                return program
    return None


def _json_file(host: HostFiles, path: str) -> dict[str, Any]:
    data = host.read(path)
    with located(path):
        return _json(data or b"")


def _json(text: bytes | str) -> dict[str, Any]:
    documents = load_documents(text) or [{}]
    if len(documents) > 1:
        raise InputError("more than one document. Check its brackets.")
    return convert(documents[0], dict[str, Any])
