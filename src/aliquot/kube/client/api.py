"""Calls to the API server, whose replies msgspec parses."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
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
_MAX_RETRY_AFTER_S = 60


class ApiError(AliquotError):
    def __init__(self, status: int | None, message: str, retry_after_s: int = 0) -> None:
        super().__init__(message)
        self.status = status  # None: there was no answer
        self.retry_after_s = retry_after_s  # how long the API server asked to be left alone

    @property
    def may_have_applied(self) -> bool:
        return self.status is None or self.status >= 500 or self.status == 408


class Api:
    def __init__(self, access: Access) -> None:
        self._access = access

    async def get(
        self, path: str, shape: type[T], query: Mapping[str, str] | None = None, timeout_s: int = 6 * REQUEST_TIMEOUT_S
    ) -> T:
        async with self._call("GET", path, query, None, timeout_s) as response:
            return _decode(await response.read(), shape)

    async def post(self, path: str, body: object, timeout_s: int = REQUEST_TIMEOUT_S) -> None:
        async with self._call("POST", path, None, body, timeout_s) as response:
            await response.read()

    async def rehearse(self, path: str, body: object, shape: type[T]) -> T:
        """What a POST would store."""
        async with self._call("POST", path, {"dryRun": "All"}, body, 3 * REQUEST_TIMEOUT_S) as response:
            return _decode(await response.read(), shape)

    async def patch(self, path: str, body: object, shape: type[T]) -> T:
        async with self._call("PATCH", path, None, body, REQUEST_TIMEOUT_S) as response:
            return _decode(await response.read(), shape)

    async def delete(self, path: str) -> None:
        """With what it owns. One that is already gone is no error."""
        try:
            async with self._call(
                "DELETE", path, {"propagationPolicy": "Background"}, None, REQUEST_TIMEOUT_S
            ) as response:
                await response.read()
        except ApiError as error:
            if error.status != 404:
                raise

    async def lines(
        self, path: str, query: Mapping[str, str], timeout_s: int, opened: Callable[[], None]
    ) -> AsyncIterator[bytes]:
        async with self._call("GET", path, query, None, timeout_s) as response:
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
        self, method: str, path: str, query: Mapping[str, str] | None, body: object, timeout_s: int
    ) -> AsyncIterator[aiohttp.ClientResponse]:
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
                    timeout=aiohttp.ClientTimeout(total=left_s + 2),
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    message = f"{method} {path}: {_message(await response.read())}"
                    refusal = ApiError(response.status, message, _retry_after_s(response))
                # A 429 was not applied, so it is safe to repeat. With no Retry-After it is a refusal like any other.
                pause_s = refusal.retry_after_s * random.uniform(1, 1.2)
                if refusal.status != 429 or not 0 < pause_s < deadline - time.monotonic():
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
    return min(int(text), _MAX_RETRY_AFTER_S) if text.isdecimal() else 0


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return body[:200].decode(errors="replace")
