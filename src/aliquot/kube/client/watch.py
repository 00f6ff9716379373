"""Follows a collection on the API server: list, watch, and list again when the watch has expired."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.replies import decode_object, decode_reply
from aliquot.podspec.pod import ApiObject

T = TypeVar("T")

LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"

_PAGE_SIZE = 500
_WATCH_SECONDS = 300
_SHORTEST_BACKOFF_S = 0.2
_LONGEST_BACKOFF_S = 5
_STABLE_AFTER_S = 10  # A watch that lasted this long resets the backoff.
_log = logging.getLogger(__name__)


class _ListMeta(ApiObject, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(ApiObject, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw]


class _Event(ApiObject, frozen=True):
    type: str
    object: msgspec.Raw


class _Details(ApiObject, frozen=True):
    retry_after_seconds: int = 0


class _Header(ApiObject, frozen=True):
    """What an event's object says of the watch: its version, or the Status of an ERROR event."""

    metadata: _ListMeta = _ListMeta()
    code: int = 0
    message: str = ""
    details: _Details = _Details()


async def pages(
    api: Api, path: str, selector: str, shape: type[T], labels: str = ""
) -> AsyncIterator[tuple[str, list[T]]]:
    """Yield a consistent list page by page, each page with the version from which to watch."""
    query = {**_selecting(selector, labels), "limit": str(_PAGE_SIZE)}
    while True:
        page = await api.get(path, _Page, query)
        items = (decode_object(item, shape) for item in page.items)
        yield page.metadata.resource_version, [item for item in items if item is not None]
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


class Watch(Generic[T]):
    """Calls `changed` with each new or changed object, and `deleted` with the key of each that has gone.

    After a full list, `listed` gets the keys that exist and the time at which the list began. Whatever was known
    before then and is missing has gone.
    """

    def __init__(
        self,
        shape: type[T],
        key: Callable[[T], str],
        changed: Callable[[T], None],
        deleted: Callable[[str], None],
        listed: Callable[[set[str], float], None],
    ) -> None:
        self._shape = shape
        self._key = key
        self._changed = changed
        self._deleted = deleted
        self._listed = listed
        self.version = ""  # up to which all changes have been handled, or empty if a list is due
        self._listed_from = -math.inf  # when the last complete list began
        self._list_after = -math.inf  # A list that began before this time is not to be built on.
        self._connection: asyncio.Timeout | None = None  # of the open watch, which it can end
        self.synced = asyncio.Event()
        self.problem: str | None = None  # why changes are not arriving

    async def run(self, api: Api, path: str, selector: str = "", labels: str = "") -> None:
        """Follow the objects that match a field selector and a label selector."""
        backoff_s = _SHORTEST_BACKOFF_S
        while True:
            began = time.monotonic()
            try:
                if self.is_list_due():
                    await self._list(api, path, selector, labels)
                if self.has_listed_since(self._list_after):  # Or another was asked for meanwhile.
                    await self._watch_until_ended(api, path, _selecting(selector, labels))
            except ApiError as error:
                if _needs_new_list(error):
                    self.version = ""
                elif str(error) != self.problem:
                    self.problem = str(error)
                    _log.warning("watching %s: %s", path, error)
                await asyncio.sleep(error.retry_after_s)
            if time.monotonic() - began > _STABLE_AFTER_S:
                backoff_s = _SHORTEST_BACKOFF_S
            else:
                backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S)
            await asyncio.sleep(backoff_s * random.uniform(0.5, 1))

    # For those who wait for it to catch up

    def has_listed_since(self, moment: float) -> bool:
        return self._listed_from >= moment

    def is_list_due(self) -> bool:
        return not self.version or not self.has_listed_since(self._list_after)

    def list_again(self) -> None:
        self._list_after = time.monotonic()
        self.reconnect()

    def reconnect(self) -> None:
        if self._connection and not self._connection.expired():
            self._connection.reschedule(0)

    # Listing and watching

    async def _list(self, api: Api, path: str, selector: str, labels: str) -> None:
        self.version = ""
        began = time.monotonic()
        keys = set()
        latest = ""
        async for version, items in pages(api, path, selector, self._shape, labels):
            latest = version
            for item in items:
                keys.add(self._key(item))
                self._changed(item)
        self._listed(keys, began)
        self.version = latest
        self._listed_from = began
        self.synced.set()

    def _opened(self) -> None:
        self.problem = None

    async def _watch_until_ended(self, api: Api, path: str, query: Mapping[str, str]) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._connection:
                    await self._watch(api, path, query)
        finally:
            self._connection = None

    async def _watch(self, api: Api, path: str, query: Mapping[str, str]) -> None:
        query = {
            **query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async for line in api.lines(path, query, _WATCH_SECONDS + 10, self._opened):
            try:
                event = decode_reply(line, _Event)
            except msgspec.DecodeError:
                raise ApiError(None, "the stream broke off") from None
            self._handle(event)

    def _handle(self, event: _Event) -> None:
        header = decode_object(event.object, _Header) or _Header()
        if event.type == "ERROR":
            raise ApiError(header.code, header.message, header.details.retry_after_seconds)
        if event.type == "DELETED":
            item = decode_object(event.object, self._shape)
            if item is None:
                raise ApiError(HTTPStatus.GONE, "only a new list can tell what was deleted")
            self._deleted(self._key(item))
        elif event.type != "BOOKMARK":
            item = decode_object(event.object, self._shape)
            if item is not None:
                self._changed(item)
        self.version = header.metadata.resource_version or self.version


def _selecting(fields: str, labels: str) -> dict[str, str]:
    query = {"fieldSelector": fields}
    if labels:
        query["labelSelector"] = labels
    return query


def _needs_new_list(error: ApiError) -> bool:
    has_expired = error.status == HTTPStatus.GONE
    # An API server whose etcd was restored has never heard of our version.
    is_unknown = "Too large resource version" in str(error)
    return has_expired or is_unknown


class Mirror(Watch[T]):
    """A watch that keeps the objects themselves, by key."""

    def __init__(self, shape: type[T], key: Callable[[T], str]) -> None:
        super().__init__(shape, key, self._store, self._drop, self._keep_only)
        self.objects: dict[str, T] = {}
        self._events: list[asyncio.Event] = []
        self.changed = self.subscribe()

    def subscribe(self) -> asyncio.Event:
        """Return an event that is set at each change. It is for one reader, who clears it."""
        self._events.append(asyncio.Event())
        return self._events[-1]

    def _store(self, item: T) -> None:
        self.objects[self._key(item)] = item
        self._announce()

    def _drop(self, key: str) -> None:
        self.objects.pop(key, None)
        self._announce()

    def _keep_only(self, keys: set[str], began: float) -> None:
        self.objects = {key: item for key, item in self.objects.items() if key in keys}
        self._announce()

    def _announce(self) -> None:
        for event in self._events:
            event.set()
