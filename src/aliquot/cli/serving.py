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


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {record.levelname} {printable(record.message)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": when, "level": record.levelname, "msg": record.getMessage()}
        entry.update(getattr(record, "facts", {}))  # from extra={"facts": ...}
        if record.exc_info:
            entry["trace"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(debug: bool = False, as_json: bool = False) -> None:
    """Send the log to stderr. The first call chooses its format."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    if debug:
        logging.getLogger("aliquot").setLevel(logging.DEBUG)


def serve(work: Coroutine[Any, Any, None], log_format: str = "text") -> None:
    """Run the work until SIGINT or SIGTERM. If its tasks raise only our own errors, raise the first by itself."""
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
