"""Labels files on the node so that SELinux lets containers use them. The kubelet doesn't, for a plugin's mounts."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from aliquot.support.errors import InputError

_ATTRIBUTE = "security.selinux"
# With no categories, so that it suits every pod.
_FOR_CONTAINERS = b"object_r:container_file_t:s0"


def share_with_containers(folder: Path, files: Iterable[Path] = ()) -> None:
    """Label the folder and the files, on a node with SELinux. Raise InputError if containers would be refused one."""
    if _label_of(folder) is None:
        return
    for path in (folder, *files):
        if _label_of(path) != _FOR_CONTAINERS:
            _relabel(path)


def _label_of(path: Path) -> bytes | None:
    """Return the file's label without its first part, the user, which has no bearing on access."""
    try:
        label = os.getxattr(path, _ATTRIBUTE)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return None
        raise _refusal(path, error) from None
    _user, _, rest = label.rstrip(b"\0").partition(b":")
    return rest


def _relabel(path: Path) -> None:
    try:
        os.setxattr(path, _ATTRIBUTE, b"system_u:" + _FOR_CONTAINERS + b"\0")
    except OSError as error:
        # EINVAL is a policy that doesn't know the type, and so doesn't confine containers by it.
        if error.errno != errno.EINVAL:
            raise _refusal(path, error) from None


def _refusal(path: Path, error: OSError) -> InputError:
    # The loader skips a preloaded library that it can't read, so going on would let pods run with no limits.
    return InputError(
        f"{path}: can't give it the SELinux type container_file_t ({error.strerror}). "
        "Run the agent privileged, or run chcon -R -t container_file_t -l s0 on --host-dir."
    )
