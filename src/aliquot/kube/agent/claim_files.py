"""The limiter's files for prepared claims: each request's counters and, in a user's own claim, its grant."""

import logging
import shutil
from pathlib import Path

from aliquot.kube.agent.counters import create_counters, cut_back
from aliquot.kube.agent.limiter import Mount, install_limiter
from aliquot.kube.agent.selinux import share_with_containers
from aliquot.kube.dra.ledger import HeldRequest, PreparedClaim
from aliquot.kube.dra.node_claims import STATE_DIR
from aliquot.kube.objects.injection import GRANT_PATH
from aliquot.support.atomic import write_atomically
from aliquot.support.native import COUNTERS_FILE, POD_LIMITER_DIR
from aliquot.vendors.base import HostMount

_COUNTERS = "counters"
_GRANT = "grant"
_log = logging.getLogger(__name__)


class ClaimFiles:
    def __init__(self, library: Path, host_dir: Path) -> None:
        self._library = library
        self._host_dir = host_dir
        self._folder = host_dir / STATE_DIR / "limiter"
        self._common_mounts: list[Mount] = []

    def install(self) -> None:
        """Put the limiter on the node, unless this process has. Raise InputError if that fails."""
        if not self._common_mounts or not all(Path(mount.host_path).exists() for mount in self._common_mounts):
            self._common_mounts = install_limiter(self._library, self._host_dir)

    def provide(self, claim: PreparedClaim, request: HeldRequest) -> list[HostMount]:
        """A CDI mount replaces a pod's or a device plugin's at the same path, and goes on top of one further up."""
        self.install()
        claims_folder = self._folder / claim.uid
        claims_folder.mkdir(parents=True, exist_ok=True)
        # Any user of a container may write its counters. The node's own users can't list them, or guess a name.
        claims_folder.chmod(0o711)
        counters = self.counters(claim, request)
        counters.parent.mkdir(parents=True, exist_ok=True)
        # One that an older agent made is left as it is, since its containers have an older limiter.
        if not counters.exists():
            create_counters(counters)
        share_with_containers(self._host_dir, [counters])
        mounts = [*self._common_mounts, Mount(str(POD_LIMITER_DIR / COUNTERS_FILE), str(counters), read_only=False)]
        # A container with limits has a volume with its grant.
        if claim.is_written:
            mounts.append(self._grant_mount(counters.with_name(_GRANT), request.grant))
        return [HostMount(*mount) for mount in mounts]

    def counters(self, claim: PreparedClaim, request: HeldRequest) -> Path:
        return self._folder / claim.uid / claim.secret / request.name / _COUNTERS

    def rewrite_grant(self, claim: PreparedClaim, request: HeldRequest) -> None:
        folder = self.counters(claim, request).with_name(_GRANT)
        if folder.exists():
            self._grant_mount(folder, request.grant)

    def _grant_mount(self, folder: Path, grant: str) -> Mount:
        """Mount a folder: a container with limits on another vendor's device has a read-only volume in its place."""
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        write_atomically(folder / GRANT_PATH.name, grant.encode(), 0o444)
        share_with_containers(self._host_dir, [folder, folder / GRANT_PATH.name])
        return Mount(str(GRANT_PATH.parent), str(folder), read_only=True)

    def remove(self, claim_uid: str) -> None:
        if (self._folder / claim_uid).exists():
            shutil.rmtree(self._folder / claim_uid)

    def sweep(self) -> None:
        try:
            for counters in self._folder.glob(f"*/*/*/{_COUNTERS}"):
                cut_back(counters)
        except OSError as error:
            _log.warning("can't sweep the limiter's counters: %s", error)
