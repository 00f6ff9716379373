"""What a DCGM engine is asked to keep in its cache."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress

from aliquot.drivers.nvidia.dcgm_api import Connection, Entity, Event, RefusedError
from aliquot.model.readings import Missing

_EMPTY = 1


def create_group(connection: Connection, entities: Sequence[Entity]) -> ctypes.c_size_t:
    group = ctypes.c_size_t()
    connection.call("dcgmGroupCreate", _EMPTY, _new_name(), ctypes.byref(group))
    try:
        for kind, id in entities:
            connection.call("dcgmGroupAddEntity", group, int(kind), ctypes.c_uint(id))
    except RefusedError:
        connection.call("dcgmGroupDestroy", group)
        raise
    return group


class Watch:
    """At most a group's worth of entities, and a field group's worth of fields."""

    def __init__(
        self, connection: Connection, entities: Sequence[Entity], fields: Sequence[int], period_s: float, keep_s: float
    ) -> None:
        self._connection = connection
        self._timing = ctypes.c_longlong(round(period_s * 1e6)), ctypes.c_double(keep_s), 0
        self._handles: tuple[ctypes.c_size_t, ctypes.c_size_t] | None = None
        self._asked = fields
        self.entities = entities
        self.fields: Sequence[int] = ()  # those that are being watched
        self.refused: dict[int, Missing] = dict.fromkeys(fields, Missing.FAILED)
        self.started_us = 0

    def ensure(self, now_us: int) -> None:
        """Starts it, unless that is done or was refused for good."""
        if self.fields or not {Missing.IN_USE, Missing.PAUSED, Missing.FAILED} & set(self.refused.values()):
            return
        self.started_us, self.refused = now_us, {}
        if not (reason := self._start(self._asked)):
            return
        if reason not in (Missing.IN_USE, Missing.PAUSED):
            # One field that the engine can't give fails the whole call, which doesn't say which it was.
            for field in self._asked:
                if why := self._start([field]):
                    self.refused[field] = why
                self.stop()
            rest = [field for field in self._asked if field not in self.refused]
            if not rest or not (reason := self._start(rest)):
                return
        self.refused = dict.fromkeys(self._asked, reason) | self.refused

    def events(self, since_us: int) -> list[Event]:
        return self._connection.events(*self._handles, since_us) if self._handles else []

    def stop(self) -> None:
        if self._handles:
            (group, field_group), self._handles, self.fields = self._handles, None, ()
            with suppress(RefusedError):
                self._connection.call("dcgmUnwatchFields", group, field_group)
            with suppress(RefusedError):
                self._connection.call("dcgmFieldGroupDestroy", field_group)
            with suppress(RefusedError):
                self._connection.call("dcgmGroupDestroy", group)

    def _start(self, fields: Sequence[int]) -> Missing | None:
        ids, field_group = (ctypes.c_ushort * len(fields))(*fields), ctypes.c_size_t()
        try:
            self._handles = create_group(self._connection, self.entities), field_group
            self._connection.call("dcgmFieldGroupCreate", len(ids), ids, _new_name(), ctypes.byref(field_group))
            self._connection.call("dcgmWatchFields", *self._handles, *self._timing)
        except RefusedError as error:
            self.stop()
            return error.reason
        self.fields = fields
        return None


def _new_name() -> bytes:
    """Names are shared with the engine's other clients, whose process ids may be ours."""
    return f"aliquot-{os.urandom(8).hex()}".encode()
