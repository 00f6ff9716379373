"""Finds the counters file that a container has mounted."""

from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError

from aliquot.kube.agent import checkpoint
from aliquot.kube.agent.claim_files import ClaimFiles
from aliquot.kube.client.kubelet import MESSAGES
from aliquot.kube.dra.ledger import Ledger
from aliquot.kube.dra.pods import has_sandbox, is_served_by_dra
from aliquot.model.resize import ResizeRefusedError
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError
from aliquot.support.native import COUNTERS_FILE, POD_LIMITER_DIR

_MOUNT_POINT = str(POD_LIMITER_DIR / COUNTERS_FILE)


class LostCountersError(AliquotError):
    """The container may well have counters, but the node's records don't say where."""


class CountersFinder:
    """A device plugin isn't told whom it answers, but the kubelet stores each answer under the pod and container.

    It mounts what it has stored whenever that container starts, so its checkpoint is right through any restart.
    """

    def __init__(self, plugin_dir: Path, host_dir: Path, ledger: Ledger, claim_files: ClaimFiles) -> None:
        self._plugin_dir = plugin_dir
        self._folder = host_dir / COUNTERS_FILE
        self._ledger = ledger
        self._claim_files = claim_files
        self._stamp: tuple[int, int, int] | None = None  # of the checkpoint, when it was read
        self._mounted: dict[tuple[str, str], list[Path]] = {}  # by the pod's UID and the container's name

    def find(self, pod: Pod, holder: str) -> list[Path]:
        """Raise ResizeRefusedError if the holder has no counters of ours, or LostCountersError if that isn't known.

        A container that two of our plugins have answered for has two files, and gets either each time that it starts.
        """
        paths = self._of_claim(pod, holder) if is_served_by_dra(pod) else self._of_plugins(pod, holder)
        if paths and all(path.exists() for path in paths):
            return paths
        if paths or has_sandbox(pod):
            raise LostCountersError("its node has lost track of its limiter's counters. Create the pod again.")
        raise ResizeRefusedError("busy", "its node has not started it yet.")

    def _of_claim(self, pod: Pod, holder: str) -> list[Path]:
        for claim in self._ledger.records.claims:
            for request in claim.requests:
                if (claim.pod_uid, request.holder) == (pod.metadata.uid, holder):
                    path = self._claim_files.counters(claim, request)
                    return [path] if path.exists() else []  # It is made after the claim is recorded.
        return []

    def _of_plugins(self, pod: Pod, container: str) -> list[Path]:
        self._read_checkpoint()
        paths = self._mounted.get((pod.metadata.uid, container))
        if paths is None:
            return []
        if not paths or any(path.parent != self._folder for path in paths):
            message = "it started under an older release's agent, or one with another --host-dir. Create the pod again."
            raise ResizeRefusedError("impossible", message)
        return paths

    def _read_checkpoint(self) -> None:
        try:
            status = (self._plugin_dir / checkpoint.FILE).stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp == self._stamp:
                return
            mounted: dict[tuple[str, str], list[Path]] = {}
            for entry in checkpoint.allocations(self._plugin_dir):
                mounted.setdefault((entry.pod_uid, entry.container), []).extend(_counters_in(entry.answer))
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError, DecodeError) as error:
            raise LostCountersError(f"its kubelet's {checkpoint.FILE} can't be read: {str(error)[:200]}.") from None
        self._stamp, self._mounted = stamp, mounted


def _counters_in(answer: bytes) -> list[Path]:
    mounts = MESSAGES["ContainerAllocateResponse"].FromString(answer).mounts
    return [Path(mount.host_path) for mount in mounts if mount.container_path == _MOUNT_POINT]
