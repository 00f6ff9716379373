"""Calls to the API server, whose replies msgspec parses."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from aliquot.kube.client.credentials import Access, find_access
from aliquot.kube.client.replies import decode_reply
from aliquot.support.errors import AliquotError

T = TypeVar("T")

REQUEST_TIMEOUT_S = 10
_READ_TIMEOUT_S = 60
_DRY_RUN_TIMEOUT_S = 30
_MAX_RETRY_AFTER_S = 60


class ApiError(AliquotError):
    def __init__(self, status: int | None, message: str, retry_after_s: int = 0) -> None:
        super().__init__(message)
        self.status = status  # None: there was no answer
        self.retry_after_s = retry_after_s  # how long the API server asked to be left alone

    @property
    def may_have_applied(self) -> bool:
        """Whether a write that failed like this could still have taken effect."""
        return self.status is None or self.status >= 500 or self.status == HTTPStatus.REQUEST_TIMEOUT


class Api:
    def __init__(self, access: Access) -> None:
        self._access = access

    @property
    def namespace(self) -> str:
        """The one that kubectl would use."""
        return self._access.namespace

    async def get(
        self, path: str, shape: type[T], query: Mapping[str, str] | None = None, timeout_s: int = _READ_TIMEOUT_S
    ) -> T:
        async with self._call("GET", path, query=query, timeout_s=timeout_s) as response:
            return _decode(await response.read(), shape)

    async def post(self, path: str, body: object, timeout_s: int = REQUEST_TIMEOUT_S) -> None:
        async with self._call("POST", path, body=body, timeout_s=timeout_s) as response:
            await response.read()

    async def create(self, path: str, body: object, shape: type[T]) -> T:
        """POST, and return the reply."""
        async with self._call("POST", path, body=body) as response:
            return _decode(await response.read(), shape)

    async def dry_run(self, path: str, body: object, shape: type[T]) -> T:
        """Return what a POST would store, and store nothing."""
        async with self._call(
            "POST", path, query={"dryRun": "All"}, body=body, timeout_s=_DRY_RUN_TIMEOUT_S
        ) as response:
            return _decode(await response.read(), shape)

    async def patch(self, path: str, body: object, shape: type[T], timeout_s: int = REQUEST_TIMEOUT_S) -> T:
        async with self._call("PATCH", path, body=body, timeout_s=timeout_s) as response:
            return _decode(await response.read(), shape)

    async def delete(self, path: str, options: object = None) -> None:
        """Delete an object and what it owns, or as its DeleteOptions say. One that is already gone is no error."""
        query = {"propagationPolicy": "Background"}
        try:
            async with self._call("DELETE", path, query=query, body=options) as response:
                await response.read()
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def lines(
        self, path: str, query: Mapping[str, str], timeout_s: int, opened: Callable[[], None]
    ) -> AsyncIterator[bytes]:
        """Yield the lines of a streamed reply. `opened` is called once the server has accepted the request."""
        async with self._call("GET", path, query=query, timeout_s=timeout_s) as response:
            opened()
            # aiohttp's own line reader has a size limit, which one pod can exceed once JSON has escaped it.
            pending = bytearray()
            async for chunk in response.content.iter_any():
                pending += chunk
                if b"\n" in chunk:
                    *complete, pending = pending.split(b"\n")
                    for line in complete:
                        yield bytes(line)
            if pending:
                yield bytes(pending)

    @asynccontextmanager
    async def _call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        timeout_s: int = REQUEST_TIMEOUT_S,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response, or raise ApiError. A throttled call is repeated while there is time."""
        headers = {
            "User-Agent": "aliquot",
            "Accept": "application/json",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        deadline = time.monotonic() + timeout_s
        headers |= await self._access.headers()
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                async with self._access.session.request(
                    method,
                    self._access.url + path,
                    params={"timeout": f"{left_s:.3f}s", **(query or {})},
                    data=None if body is None else msgspec.json.encode(body),
                    headers=headers,
                    proxy=self._access.proxy,
                    server_hostname=self._access.tls_server_name,
                    timeout=aiohttp.ClientTimeout(total=left_s + 2),  # The server's own timeout comes first.
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    message = f"{method} {path}: {_message(await response.read())}"
                    refusal = ApiError(response.status, message, _retry_after_s(response))
                # A 429 was not applied, so it is safe to repeat. With no Retry-After it is a refusal like any other.
                pause_s = refusal.retry_after_s * random.uniform(1, 1.2)
                is_throttled = refusal.status == HTTPStatus.TOO_MANY_REQUESTS and pause_s > 0
                if not is_throttled or pause_s >= deadline - time.monotonic():
                    raise refusal
                await asyncio.sleep(pause_s)
            raise TimeoutError
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(None, f"{method} {path}: {str(error) or 'timed out'}") from None


@asynccontextmanager
async def connect(kubeconfig: Path | None) -> AsyncIterator[Api]:
    access = await find_access(kubeconfig)
    async with access.session:
        yield Api(access)


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


def _decode(body: bytes, shape: type[T]) -> T:
    try:
        return decode_reply(body, shape)
    except msgspec.DecodeError as error:
        raise ApiError(None, f"unreadable reply: {error}") from None


def _retry_after_s(response: aiohttp.ClientResponse) -> int:
    text = response.headers.get("Retry-After", "")[:9]
    if not text.isdecimal():
        return 0
    return min(int(text), _MAX_RETRY_AFTER_S)


def _message(body: bytes) -> str:
    """Return the message of a Status object, or the start of any other body, such as a proxy's error page."""
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return body[:200].decode(errors="backslashreplace")
