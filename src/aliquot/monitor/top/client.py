"""Reads an exporter's figures for `aliquot top`."""

from pathlib import Path

import msgspec

from aliquot.monitor.page.history import Recent
from aliquot.monitor.remote import Credentials, RefusedError, Remote
from aliquot.monitor.snapshot import SNAPSHOT_VERSION
from aliquot.support.errors import AliquotError

DEFAULT_PORT = 9400
MAX_REPLY_BYTES = 16 * 2**20
_TIMEOUT_S = 5

_FOREIGN = "This is not the address of an aliquot exporter, or it is of another version."
_HINTS = {
    401: "Give the right --user, and the password in ALIQUOT_PASSWORD.",
    404: _FOREIGN,
    503: "If the exporter has just started, try again.",
}


class Client:
    def __init__(self, url: str, login: tuple[str, str] | None = None, authority: Path | None = None) -> None:
        self._remote = Remote(url, Credentials(login, authority), flag="--url", server="an exporter", port=DEFAULT_PORT)
        self.url = self._remote.url

    def read(self) -> tuple[Recent, float]:
        """Return the figures, and their age in seconds."""
        body, age = self._get()
        try:
            recent = msgspec.json.decode(body, type=Recent)
            slices_now = [len(device.slices) for device in recent.snapshot.devices]
            slices_in_history = [len(device.slices) for device in recent.devices]
            if recent.snapshot.version != SNAPSHOT_VERSION or slices_now != slices_in_history:
                raise ValueError
            return recent, float(age)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise AliquotError(f"{self.url}: the answer can't be read. {_FOREIGN}") from None

    def _get(self) -> tuple[bytes, str]:
        try:
            body, headers = self._remote.get("/api/v1/history", _TIMEOUT_S, MAX_REPLY_BYTES)
        except RefusedError as error:
            raise AliquotError(f"{error} {_HINTS.get(error.status, '')}".strip()) from None
        return body, headers.get("X-Sample-Age-Seconds", "0")
