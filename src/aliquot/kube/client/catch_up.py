"""Waits until a watch has shown every change up to some version."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from aliquot.kube.client.api import REQUEST_TIMEOUT_S, Api, ApiError
from aliquot.kube.client.watch import Watch, pages
from aliquot.podspec.pod import ApiObject

_QUIET_S = 0.5  # A watch that is silent for this long may not be about to catch up.
_POLL_S = 0.01


class _Metadata(ApiObject, frozen=True):
    resource_version: str = ""


class _Versioned(ApiObject, frozen=True):
    """An object, or a list."""

    metadata: _Metadata


class CatchUp:
    def __init__(self, api: Api, watch: Watch[Any], path: str, selector: str) -> None:
        """The path and selector are those that the watch runs with."""
        self._api = api
        self._watch = watch
        self._path = path
        self._selector = selector

    def has_listed_since(self, moment: float) -> bool:
        return self._watch.has_listed_since(moment)

    async def present_version(self) -> str:
        """Return a version that is no older than any write which has succeeded."""
        seen = self._watch.version
        listing = await self._api.get(self._path, _Versioned, {"limit": "1"}, REQUEST_TIMEOUT_S)
        present = listing.metadata.resource_version
        if seen and not _is_at_least(present, seen):
            self._watch.list_again()  # etcd was restored, and what the watch has shown is no longer so.
        return present

    async def to(self, versions: Collection[str]) -> None:
        """Wait until the watch has handled every change up to these versions, which the API server has given out."""
        began = time.monotonic()
        if not all(version.isdecimal() for version in versions):
            self._watch.list_again()
        nudging = asyncio.create_task(self._nudge())
        try:
            while not (self._watch.has_listed_since(began) or self._has_reached(versions)):
                if nudging.done() and nudging.result():
                    return
                await asyncio.sleep(_POLL_S)
        finally:
            nudging.cancel()

    def _has_reached(self, versions: Collection[str]) -> bool:
        if self._watch.is_list_due():
            return False
        return all(_is_at_least(self._watch.version, version) for version in versions)

    async def _nudge(self) -> bool:
        """Help a watch that has fallen silent. Return True if it proves to have missed nothing."""
        await self._silence()
        self._watch.reconnect()  # The connection may have died with the last leader's machine.
        await self._silence()
        # Versions are shared with other resources, so a watch on which nothing changes never reaches the present.
        # It goes on while the objects are read, since that can take a minute, and any change would settle the matter.
        with suppress(ApiError):
            if self._has_reached(await self._newest_versions()):
                return True
        self._watch.list_again()
        return False

    async def _silence(self) -> None:
        while True:
            before = self._watch.version
            await asyncio.sleep(_QUIET_S)
            if self._watch.version == before and not self._watch.is_list_due():
                return

    async def _newest_versions(self) -> list[str]:
        """Return the version of each page's newest object."""
        newest = []
        async for _, items in pages(self._api, self._path, self._selector, _Versioned):
            versions = [item.metadata.resource_version for item in items]
            if versions:
                newest.append(max(versions, key=lambda version: (len(version), version)))
        return newest


def _is_at_least(version: str, other: str) -> bool:
    """Versions of one resource are numbers that grow. If they are anything else, only a list can tell."""
    return version.isdecimal() and other.isdecimal() and int(version) >= int(other)
