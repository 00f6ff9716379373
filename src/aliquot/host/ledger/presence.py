"""Whether this machine has a service. Asking loads none of the code that talks to it, or that stands in for it."""

from pathlib import Path

from aliquot.host.folders.trust import is_closed_folder, is_trusted
from aliquot.host.state import state_path
from aliquot.support.errors import BusyError


class ServiceHasComeError(Exception):
    """The ledger has just become the service's."""


class ServiceDownError(BusyError):
    def __init__(self) -> None:
        super().__init__(
            "this machine's service doesn't answer. An administrator can see why: systemctl status aliquot."
        )


def service_dir() -> Path:
    return state_path() / "service"


def has_service() -> bool:
    try:
        found = service_dir().lstat()
    except OSError:
        return False
    # Anyone can make a folder of this name, and a service of theirs could give our jobs other limits.
    return is_closed_folder(found) and is_trusted(found.st_uid)
