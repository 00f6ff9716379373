"""Range queries, through the HTTP API that Prometheus, Thanos, Mimir and Google's frontend share."""

import json
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlencode

import msgspec

from aliquot.monitor.remote import Credentials, RefusedError, Remote
from aliquot.support.errors import AliquotError

_TIMEOUT_S = 130  # Prometheus itself gives up after 120
_MOST_BYTES = 256 * 2**20
_FOREIGN = "Is this Prometheus's address, with its path prefix if it has one?"
_LOG_IN = "Give --user with ALIQUOT_PASSWORD, or a bearer token in ALIQUOT_TOKEN."
_HINTS = {401: _LOG_IN, 403: _LOG_IN, 404: _FOREIGN, 422: "Ask for less, with --match."}


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]]

    def points(self) -> dict[int, float]:
        """By time. What is no measurement, such as NaN or DCGM's blank values, is left out."""
        try:
            return {round(time): value for time, text in self.values if 0 <= (value := float(text)) < 2**50}
        except (ValueError, OverflowError):
            raise AliquotError(f"a sample is not a number. {_FOREIGN}") from None


class _Data(msgspec.Struct):
    result: list[Series]


class _Reply(msgspec.Struct):
    data: _Data
    warnings: list[str] = []


class Prometheus:
    def __init__(self, url: str, credentials: Credentials, matches: Mapping[str, str]) -> None:
        self._remote = Remote(url, credentials, flag="--prometheus", server="Prometheus", port=9090)
        self._matchers = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in matches.items())
        self.url = self._remote.url
        self.warnings: dict[str, None] = {}

    def select(self, metric: str) -> str:
        return f"{metric}{{{self._matchers}}}"

    def between(self, query: str, start: int, end: int, step_s: int) -> list[Series]:
        form = urlencode({"query": query, "start": start, "end": end, "step": step_s}, errors="replace")
        try:
            body, _ = self._remote.get(f"/api/v1/query_range?{form}", _TIMEOUT_S, _MOST_BYTES)
        except RefusedError as error:
            said = ""
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                said = f"{json.loads(error.body)['error']}."
            raise AliquotError(" ".join(filter(None, (str(error), said, _HINTS.get(error.status))))) from None
        if len(body) == _MOST_BYTES:
            raise AliquotError(f"{self.url}: the answer is over {_MOST_BYTES >> 20} MiB. {_HINTS[422]}")
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.DecodeError, RecursionError):
            raise AliquotError(f"{self.url}: the answer can't be read. {_FOREIGN}") from None
        self.warnings |= dict.fromkeys(reply.warnings)
        return reply.data.result
