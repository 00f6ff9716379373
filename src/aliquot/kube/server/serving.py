"""What the webhook, the extender and the exporter share as HTTP servers."""

import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from aliquot.kube.server.bodies import decode_body, read_body
from aliquot.support.errors import AliquotError, InputError

T = TypeVar("T")

IDLE_S = 120.0  # Go's clients give up an idle connection after 90 s, so they never send on one that we are closing.
_SYSTEMD_FIRST_FD = 3  # SD_LISTEN_FDS_START

_log = logging.getLogger(__name__)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client that sends broken HTTP is told so, and doesn't get to fill the log with tracebacks."""
    if not record.exc_info:
        return True
    _, error, _ = record.exc_info
    return not isinstance(error, (HttpProcessingError, web.RequestPayloadError))


_log.addFilter(_is_our_fault)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536
        if not colon or not is_port:
            raise InputError(f"{text!r} is not an address. Write HOST:PORT, such as 127.0.0.1:8443.")
        return cls(host.strip("[]"), int(port))


def systemd_socket() -> socket.socket:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        raise InputError("systemd passed no socket. Start this from a .socket unit, or give an address.")
    return socket.socket(fileno=_SYSTEMD_FIRST_FD)


def server_tls(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(f"{certificate}, {key}: {error.strerror}. Give a certificate and its key, in PEM.") from None
    return context


def application() -> web.Application:
    return web.Application()


async def read_json(request: web.Request, shape: type[T]) -> T:
    return decode_body(await read_body(request), shape)


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


@asynccontextmanager
async def listening(
    app: web.Application, address: Address | socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve the app for as long as the block runs."""
    runner = web.AppRunner(
        app, access_log=None, logger=_log, shutdown_timeout=2, keepalive_timeout=IDLE_S, auto_decompress=False
    )
    await runner.setup()
    try:
        if isinstance(address, socket.socket):
            await web.SockSite(runner, address, ssl_context=tls).start()
        else:
            try:
                await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
            except OSError as error:
                raise AliquotError(f"can't listen on {address.host}:{address.port}: {error.strerror}.") from None
        yield
    finally:
        await runner.cleanup()
