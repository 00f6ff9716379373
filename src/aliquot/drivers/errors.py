"""How a call to a vendor's library fails."""

from aliquot.support.errors import AliquotError


class DriverError(AliquotError):
    """A vendor library refused a call."""

    def __init__(self, message: str, *, unsupported: bool = False) -> None:
        super().__init__(message)
        self.unsupported = unsupported  # this device or driver version never answers it


class DriverAbsentError(DriverError):
    """The machine has no such driver, or no device for it."""
