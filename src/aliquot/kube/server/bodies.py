"""Reads a request's JSON within limits, since all requests share one event loop and one memory limit."""

import asyncio
from contextlib import nullcontext
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

T = TypeVar("T")

MAX_BYTES = 20 * 2**20  # The API server takes a pod of up to 3 MiB, and JSON's escapes make one byte six.
MAX_VALUES = 100_000
MAX_SECONDS = 10.0
SHARED_BYTES = 2 * MAX_BYTES  # for all the bodies that are arriving
SMALL_BYTES = 2**18  # A body this small is read whatever the others hold.

_UNCOUNTED = bytes(set(range(256)) - set(b',[{"'))

_arriving_bytes = 0


async def read_body(request: web.Request) -> bytes:
    global _arriving_bytes
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="send the request uncompressed\n")
    _check_length(request.content_length or 0)
    body = bytearray()
    try:
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(MAX_SECONDS):
            while piece := await request.content.readany():
                body += piece
                _arriving_bytes += len(piece)
                _check_length(len(body))
                if len(body) > SMALL_BYTES and _arriving_bytes > SHARED_BYTES:
                    raise web.HTTPServiceUnavailable(text="too many large requests\n", headers={"Retry-After": "1"})
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the request took over {MAX_SECONDS:g} s to arrive\n") from None
    except (web.RequestPayloadError, HttpProcessingError, OSError):
        raise web.HTTPBadRequest(text="malformed request: the body broke off\n") from None
    finally:
        _arriving_bytes -= len(body)
    return bytes(body)


def decode_body(body: bytes, shape: type[T]) -> T:
    if _has_too_many_values(body):
        raise web.HTTPRequestEntityTooLarge(MAX_BYTES, len(body), text=f"more than {MAX_VALUES:,} JSON values\n")
    try:
        return msgspec.json.decode(body, type=shape)
    except RecursionError:
        raise web.HTTPBadRequest(text="malformed request: nested too deeply\n") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise web.HTTPBadRequest(text=f"malformed request: {str(error)[:300]}\n") from None


def _check_length(size: int) -> None:
    if size > MAX_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BYTES, size, text=f"larger than {MAX_BYTES // 2**20} MiB\n")


def _has_too_many_values(body: bytes) -> bool:
    """Counted before anything is built. Each value but the first follows a comma or an opening bracket."""
    if len(body) <= MAX_VALUES or len(body.translate(None, _UNCOUNTED)) <= MAX_VALUES:
        return False
    most_quotes = 4 * MAX_VALUES  # around a key and its text
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes)
    outside_text = b"".join(pieces[::2])
    return len(pieces) > most_quotes or sum(map(outside_text.count, b",[{")) > MAX_VALUES
