"""A thread for each thing that can hang, since a call into a driver can't be interrupted."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from aliquot.support.errors import AliquotError

T = TypeVar("T")

_FIRST_CALL_S = 10  # Waking a driver that is not in persistence mode takes seconds.
_log = logging.getLogger(__name__)


class HungError(AliquotError):
    def __init__(self) -> None:
        super().__init__("it is not answering")


class Worker:
    def __init__(self, name: str, patience_s: float) -> None:
        self.name = name
        self._patience_s = patience_s
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._latest: Future[Any] | None = None
        # Not an executor: Python would wait for its hung threads at exit.
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def call(self, call: Callable[[], T]) -> T | AliquotError:
        wait = self.start(call)
        return wait()

    def start(self, call: Callable[[], T]) -> Callable[[], T | AliquotError]:
        """Return a function that waits for the outcome. A worker that is still stuck costs no second wait."""
        if self._latest and not self._latest.done():
            return HungError
        patience_s = self._patience_s if self._latest else max(self._patience_s, _FIRST_CALL_S)
        deadline = time.monotonic() + patience_s
        future: Future[T | AliquotError] = Future()
        self._latest = future
        self._calls.put((call, future))

        def outcome() -> T | AliquotError:
            try:
                return future.result(max(0, deadline - time.monotonic()))
            except TimeoutError:
                return HungError()

        return outcome

    def stop(self, last_call: Callable[[], None]) -> None:
        self._calls.put((last_call, Future()))
        self._calls.put(None)

    def _serve(self) -> None:
        while item := self._calls.get():
            call, future = item
            try:
                future.set_result(call())
            except AliquotError as error:
                future.set_result(error.with_traceback(None))
            except Exception as error:  # One source's surprise must not end the others' reporting.
                _log.debug("%s failed", self.name, exc_info=True)
                future.set_result(AliquotError(f"{type(error).__name__}: {error}"))
