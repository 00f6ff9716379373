"""Puts the limiter on the node, for the kubelet to mount into the containers that have GPUs or soft slices."""

from pathlib import Path
from typing import NamedTuple

from aliquot.kube.agent.selinux import share_with_containers
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError
from aliquot.support.native import BOARD_DIR, LIMITER, POD_LIMITER_DIR


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool


def install_limiter(library: Path, host_dir: Path) -> list[Mount]:
    """Copy the limiter to the node, and return what each container has to mount.

    The loader reads /etc/ld.so.preload whatever the environment is, so a program can't escape by emptying that.
    """
    board = host_dir / BOARD_DIR / "v1"
    try:
        board.parent.mkdir(parents=True, exist_ok=True)
        # First, since a new file gets its folder's type, and a container may start while the limiter is replaced.
        share_with_containers(host_dir)
        board.touch()
        board.chmod(0o666)
        # By rename, since running containers have the old file mapped.
        write_atomically(host_dir / LIMITER, library.read_bytes(), 0o644)
        write_atomically(host_dir / "ld.so.preload", f"{POD_LIMITER_DIR / LIMITER}\n".encode(), 0o644)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Check --limiter and --host-dir.") from None
    mounts = [
        Mount(str(POD_LIMITER_DIR / LIMITER), str(host_dir / LIMITER), read_only=True),
        Mount("/etc/ld.so.preload", str(host_dir / "ld.so.preload"), read_only=True),
        Mount(str(POD_LIMITER_DIR / BOARD_DIR / board.name), str(board), read_only=False),
    ]
    share_with_containers(host_dir, [Path(mount.host_path) for mount in mounts])
    return mounts
