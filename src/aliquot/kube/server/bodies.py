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

_NEITHER_SEPARATOR_NOR_QUOTE = bytes(set(range(256)) - set(b',[{"'))

_arriving_bytes = 0  # of all the bodies that are being read


async def read_body(request: web.Request) -> bytes:
    global _arriving_bytes
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="send the request uncompressed\n")
    _check_length(request.content_length or 0)
    body = bytearray()
    # Most bodies have already arrived, and need no timer.
    time_limit = nullcontext() if request.content.is_eof() else asyncio.timeout(MAX_SECONDS)
    try:
        async with time_limit:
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
    """Count the values without building any. Each but the first follows a comma or an opening bracket."""
    # Two quick upper bounds settle nearly every request.
    if len(body) <= MAX_VALUES:
        return False
    if len(body.translate(None, _NEITHER_SEPARATOR_NOR_QUOTE)) <= MAX_VALUES:
        return False

    # A comma or bracket inside a string doesn't count. Without escapes, every quote opens or closes a string.
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    most_quotes = 4 * MAX_VALUES  # two around each key, and two around its value
    pieces = unescaped.split(b'"', most_quotes)
    if len(pieces) > most_quotes:
        return True
    outside_strings = b"".join(pieces[::2])
    return sum(outside_strings.count(separator) for separator in b",[{") > MAX_VALUES
