"""Range queries, through the HTTP API that Prometheus, Thanos, Mimir and Google's frontend share."""

import json
from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec

from aliquot.monitor.remote import Credentials, RefusedError, Remote
from aliquot.support.errors import AliquotError
from aliquot.support.quantity import MIB

_TIMEOUT_S = 130  # Prometheus itself gives up after 120
_MOST_BYTES = 256 * MIB
_MOST_MEASURED = 2**50  # DCGM's blank values are larger.
_FOREIGN = "Is this Prometheus's address, with its path prefix if it has one?"
_LOG_IN = "Give --user with ALIQUOT_PASSWORD, or a bearer token in ALIQUOT_TOKEN."
_ASK_FOR_LESS = "Ask for less, with --match."
_HINTS = {401: _LOG_IN, 403: _LOG_IN, 404: _FOREIGN, 422: _ASK_FOR_LESS}


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]]

    def points(self) -> dict[int, float]:
        """Return the values by time. What is no measurement, such as NaN or DCGM's blank values, is left out."""
        points = {}
        try:
            for time, text in self.values:
                value = float(text)
                if 0 <= value < _MOST_MEASURED:
                    points[round(time)] = value
        except (ValueError, OverflowError):
            raise AliquotError(f"a sample is not a number. {_FOREIGN}") from None
        return points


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
        self.warnings: dict[str, None] = {}  # a set that keeps its order

    def select(self, metric: str) -> str:
        return f"{metric}{{{self._matchers}}}"

    def between(self, query: str, start: int, end: int, step_s: int) -> list[Series]:
        form = urlencode({"query": query, "start": start, "end": end, "step": step_s}, errors="backslashreplace")
        try:
            body, _ = self._remote.get(f"/api/v1/query_range?{form}", _TIMEOUT_S, _MOST_BYTES)
        except RefusedError as error:
            sentences = (str(error), _servers_reason(error), _HINTS.get(error.status))
            raise AliquotError(" ".join(sentence for sentence in sentences if sentence)) from None
        if len(body) == _MOST_BYTES:
            raise AliquotError(f"{self.url}: the answer is over {_MOST_BYTES // MIB} MiB. {_ASK_FOR_LESS}")
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.DecodeError, RecursionError):
            raise AliquotError(f"{self.url}: the answer can't be read. {_FOREIGN}") from None
        self.warnings |= dict.fromkeys(reply.warnings)
        return reply.data.result


def _servers_reason(refusal: RefusedError) -> str | None:
    try:
        return f"{json.loads(refusal.body)['error']}."
    except (ValueError, LookupError, TypeError, RecursionError):  # A proxy may answer in any form.
        return None
