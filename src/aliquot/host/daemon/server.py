"""The service's process: its socket, its signals and its clock."""

import asyncio
import fcntl
import logging
import os
import signal
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from aliquot.host.daemon.admissions import Admissions
from aliquot.host.daemon.answers import answer
from aliquot.host.daemon.rounds import Rounds
from aliquot.host.daemon.settings import read_settings
from aliquot.host.daemon.takeover import mend_folders, take_over
from aliquot.host.folders.files import PRIVATE, opened
from aliquot.host.ledger import protocol
from aliquot.host.ledger.client import ERRORS_BY_KIND, peer_uid
from aliquot.host.ledger.presence import service_dir
from aliquot.host.machine import Machine
from aliquot.host.state import reporting_errors, state_path, why_unfit_for_a_ledger
from aliquot.support.errors import AliquotError, InputError

_ROUND_S = 1
_CLIENT_S = 10  # to send a question, and to read its answer
_MOST_CONNECTIONS = 32  # of one user. Clients try again, so the rest only wait.
_BACKLOG = 1024
_WRITING = protocol.Submit | protocol.Start | protocol.Amend | protocol.Remember | protocol.Profiling

_log = logging.getLogger(__name__)


def serve(config: Path | None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if problem := why_unfit_for_a_ledger(state_path()):
        raise InputError(problem)
    asyncio.run(_Server(config).run())


class _Server:
    def __init__(self, config: Path | None) -> None:
        self._config = config
        self._settings = read_settings(config)
        take_over(state_path())
        self._lock = _lock_service()
        machine = Machine()
        self._admissions = Admissions(machine, self._settings.limits)
        self._rounds = Rounds(self._admissions, machine)
        self._connections: Counter[int] = Counter()
        self._listener: asyncio.Server | None = None
        self._problems: set[str] = set()

    async def run(self) -> None:
        stopped = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopped.set)
        await self._listen()
        _log.info("serving the ledger in %s.", state_path())
        _notify_systemd()
        while not stopped.is_set():
            await self._make_round()
            with suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), _ROUND_S)

    def _reload(self) -> None:
        try:
            self._settings = read_settings(self._config)
        except InputError as error:
            _log.error("%s The settings stay as they were.", error)
            return
        self._admissions.limits = self._settings.limits
        _log.info("the settings have been read again.")

    async def _make_round(self) -> None:
        problems: set[str] = set()
        with _noting(problems):
            mend_folders()
            if not _has_socket():
                self._lock.close()
                self._lock = _lock_service()
                await self._listen()
            self._admissions.save()
        with _noting(problems):
            self._rounds.make_one()
        for problem in problems - self._problems:
            _log.error("%s", problem)
        self._problems = problems

    async def _listen(self) -> None:
        listening = _bound_socket()
        if self._listener:
            self._listener.close()
        self._listener = await asyncio.start_unix_server(
            self._attend, sock=listening, limit=protocol.MOST_QUESTION_BYTES, backlog=_BACKLOG
        )

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        uid = peer_uid(writer.get_extra_info("socket"))
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= _MOST_CONNECTIONS:
                line = await asyncio.wait_for(reader.readuntil(b"\n"), _CLIENT_S)
                writer.write(msgspec.json.encode(await self._reply(line, uid)) + b"\n")
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), _CLIENT_S)
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass  # The client has gone, or is not one of ours.
        finally:
            self._connections[uid] -= 1
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()  # asyncio can't abort a connection that has closed after a long answer.
            writer.close()

    async def _reply(self, line: bytes, uid: int) -> protocol.Reply[object]:
        try:
            question = msgspec.json.decode(line, type=protocol.Question)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            message = f"the service can't read the request: {error}. Use the Aliquot that it runs."
            return protocol.Reply(refusal=protocol.Refusal("input", message))
        try:
            if isinstance(question, _WRITING):
                mend_folders()
            return protocol.Reply(await answer(question, uid, self._admissions, self._settings))
        except AliquotError as error:
            kind = next((kind for kind, known in ERRORS_BY_KIND.items() if isinstance(error, known)), "failed")
            return protocol.Reply(refusal=protocol.Refusal(kind, str(error)))


@contextmanager
def _noting(problems: set[str]) -> Iterator[None]:
    """The service goes on, for the sake of all that doesn't depend on the step that failed."""
    try:
        yield
    except (AliquotError, OSError) as error:
        problems.add(str(error))


def _has_socket() -> bool:
    return os.path.lexists(service_dir() / protocol.SOCKET_NAME)


def _bound_socket() -> socket.socket:
    bound = socket.socket(socket.AF_UNIX)
    with reporting_errors(service_dir()), opened(service_dir(), os.O_DIRECTORY) as folder:
        path = Path(protocol.socket_path(folder))
        path.unlink(missing_ok=True)
        bound.bind(str(path))
        path.chmod(0o666)
    return bound


def _lock_service() -> BinaryIO:
    """Return the open file that keeps a second service from starting."""
    with reporting_errors(service_dir()):
        file = os.fdopen(os.open(service_dir() / "lock", os.O_RDWR | os.O_CREAT, PRIVATE), "rb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"{state_path()} has a service already. See systemctl status aliquot.") from None
    return file


def _notify_systemd() -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # an abstract socket
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
        notifier.sendto(b"READY=1", address)
