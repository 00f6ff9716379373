"""How a scan records what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.model.device import Device


def unhealthy(device: Device, why: str) -> Device:
    """Return the device marked unhealthy, with the reason as its first note and in place of any earlier one."""
    other_notes = [note for note in device.notes if not note.startswith("unhealthy:")]
    return replace(device, healthy=False, notes=(f"unhealthy: {why}", *other_notes))


@contextmanager
def noting_faults(subject: str, problems: list[str]) -> Iterator[None]:
    """Add a DriverError to `problems` instead of raising it. A driver that isn't installed is no problem."""
    try:
        yield
    except DriverAbsentError:
        pass
    except DriverError as error:
        problems.append(f"{subject}: {error}")
