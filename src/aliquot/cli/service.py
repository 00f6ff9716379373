"""Runs a long-lived command until it is told to stop."""

import asyncio
import contextlib
import json
import logging
import signal
from collections.abc import Coroutine
from datetime import UTC, datetime
from typing import Any

from aliquot.cli.text import printable
from aliquot.support.errors import AliquotError


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {record.levelname} {printable(record.message)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(
            {
                "time": when,
                "level": record.levelname,
                "msg": record.getMessage(),
                **getattr(record, "facts", {}),
                **trace,
            }
        )


def start_logging(debug: bool = False, as_json: bool = False) -> None:
    """Only the first call counts."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Lines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    if debug:
        logging.getLogger("aliquot").setLevel(logging.DEBUG)


def serve(work: Coroutine[Any, Any, None], log_format: str = "text") -> None:
    start_logging(as_json=log_format == "json")
    try:
        asyncio.run(_until_signalled(work))
    except ExceptionGroup as group:
        ours, bugs = group.split(AliquotError)
        if bugs or ours is None:
            raise
        first: Exception = ours
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from None


async def _until_signalled(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task
