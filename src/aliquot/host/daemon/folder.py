"""A folder that other users may have filled, held by its descriptor so that no link can redirect the work."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SET_ASIDE = "set-aside-"  # starts the name of what was in the way, and may be worth something to its owner

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

log = logging.getLogger(__name__)


def is_ours(status: os.stat_result | None, kind: int, mode: int) -> bool:
    """Return whether a file is ours, of a kind such as S_IFDIR, and has exactly this mode."""
    return status is not None and status.st_uid == os.geteuid() and status.st_mode == kind | mode


def make_ours(descriptor: int, mode: int) -> None:
    """Take a file or folder from its owner. The mode comes last, since until then the owner can change it."""
    os.fchown(descriptor, os.geteuid(), os.getegid())
    for name in _ACLS:  # A default ACL would give its author rights to the files that we make later.
        try:
            os.removexattr(descriptor, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    os.fchmod(descriptor, mode)


@contextmanager
def open_folder(path: Path, parent: "Folder | None" = None) -> Iterator["Folder"]:
    if parent:
        descriptor = os.open(path.name, _FOLDER_FLAGS, dir_fd=parent.descriptor)
    else:
        descriptor = os.open(path, _FOLDER_FLAGS)
    try:
        yield Folder(path, descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path  # only for messages
        self.descriptor = descriptor

    def names(self) -> list[str]:
        return os.listdir(self.descriptor)

    def status(self, name: str = ".") -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)
        except FileNotFoundError:
            return None

    @contextmanager
    def folder(self, name: str) -> Iterator["Folder"]:
        with open_folder(self.path / name, self) as inner:
            yield inner

    @contextmanager
    def file(self, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Open a file, with no wait for a pipe's writer or a lease's holder."""
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.descriptor)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def make_folder(self, name: str, mode: int) -> None:
        os.mkdir(name, mode, dir_fd=self.descriptor)
        with self.folder(name) as made:
            make_ours(made.descriptor, mode)

    def write(self, name: str, content: bytes, mode: int) -> None:
        """Put a new file in the place of any that has this name."""
        draft = f".{name}.{os.urandom(8).hex()}"
        try:
            with self.file(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(content)
                os.fchmod(descriptor, mode)
                os.fsync(descriptor)
            self._rename(draft, name)
        finally:
            self.clear(draft)

    def clear(self, name: str) -> None:
        """Free a name. A folder with anything in it is only renamed: it may be deep, or somebody's."""
        try:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self.descriptor)
        except IsADirectoryError:
            try:
                os.rmdir(name, dir_fd=self.descriptor)
            except OSError:
                self.set_aside(name, "it is not the service's")

    def set_aside(self, name: str, reason: str) -> None:
        new_name = f"{SET_ASIDE}{os.urandom(8).hex()}"
        self._rename(name, new_name)
        log.warning("%s was renamed to %s, since %s.", self.path / name, new_name, reason)

    def _rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
