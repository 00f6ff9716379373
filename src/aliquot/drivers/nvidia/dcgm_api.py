"""Calls on one DCGM host engine, through libdcgm."""

import ctypes
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.drivers.nvidia.readings import Value
from aliquot.model.readings import Missing

T = TypeVar("T")

MAX_FIELDS = 128  # in a field group, or a request
_VALUES_PER_CALL = 512  # Each takes 4 KiB.
_CONNECT_TIMEOUT_MS = 3000
_FROM_CACHE = 0
_LIVE = 1
_AUTOMATIC_MODE = 1  # An embedded engine refreshes its cache by itself.

# Values of dcgmReturn_t.
_TIMEOUT = -11
_VERSION_MISMATCH = -12
_FUNCTION_NOT_FOUND = -20
_NOT_CONNECTED = -21
_NO_GPUS = (-8, -56)  # NVML failed, or could not be loaded
_REASONS = {
    -6: Missing.NOT_SUPPORTED,
    -13: Missing.NOT_SUPPORTED,  # an unknown field
    _FUNCTION_NOT_FOUND: Missing.NOT_SUPPORTED,
    -22: Missing.NOT_SUPPORTED,  # this GPU
    -33: Missing.NOT_SUPPORTED,  # its module isn't loaded
    -36: Missing.NOT_SUPPORTED,  # profiling
    -44: Missing.NOT_SUPPORTED,  # the driver is too old
    -17: Missing.NO_PERMISSION,
    -29: Missing.NO_PERMISSION,  # it needs root
    -14: Missing.NO_SAMPLE_YET,
    -34: Missing.IN_USE,
    -54: Missing.PAUSED,
}
# In place of a value DCGM stores a base plus 0 to 3: blank, not found, not supported or no permission.
_BLANKS = (Missing.FAILED, Missing.NOT_SUPPORTED, Missing.NOT_SUPPORTED, Missing.NO_PERMISSION)
_INT64_BLANK = 0x7FFFFFFFFFFFFFF0
_INT32_BLANK = 0x7FFFFFF0
_DOUBLE_BLANK = 2**47
_BLANK_TEXTS = {
    "<<<NULL>>>": Missing.FAILED,
    "<<<NOT_FOUND>>>": Missing.NOT_SUPPORTED,
    "<<<NOT_SUPPORTED>>>": Missing.NOT_SUPPORTED,
    "<<<NOT_PERM>>>": Missing.NO_PERMISSION,
}

# The types of fields.
_INT = ord("i")
_TIMESTAMP = ord("t")
_DOUBLE = ord("d")
_STRING = ord("s")
_BLOB = ord("b")

_VALUE = struct.Struct("=4xIIHHi4xqq4088x")  # entity group, entity id, field, type, status, time, value
_VALUE_OFFSET = 32
_PAST_VALUE = struct.Struct("=8xi4xqq4088x")  # status, time, value
_FIELD_META = struct.Struct("=2xB57xI")  # type, entity group
_AS_DOUBLE = struct.Struct("=d")
_AS_TEXT = struct.Struct("=256s")
_CONNECT_OPTIONS = struct.Struct("=4I")  # version, whether watches outlast us, timeout, whether it is a Unix socket
_PastValues = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
)

# dcgmShutdown ends every connection of the process, so it waits for the last.
_users: set["Connection"] = set()
_users_lock = threading.Lock()


class EntityGroup(IntEnum):
    NONE = 0
    GPU = 1
    VGPU = 2
    SWITCH = 3
    INSTANCE = 4
    COMPUTE_INSTANCE = 5
    LINK = 6
    CPU = 7
    CORE = 8
    CONNECTX = 9


Entity = tuple[int, int]  # its group and id
# No NamedTuple, since a reading makes thousands.
FieldValue = tuple[Entity, int, int, Value | Missing]  # whose, which field, microseconds since 1970, value


class Event(NamedTuple):
    time_us: int
    entity: Entity
    value: int


class RefusedError(DriverError):
    """The engine answered, and said no."""

    def __init__(self, message: str, status: int) -> None:
        self.status = status
        self.reason = _REASONS.get(status, Missing.FAILED)
        super().__init__(message, unsupported=self.reason is Missing.NOT_SUPPORTED)


class Connection:
    def __init__(self, address: str | None) -> None:
        self._library, major = _load()
        self._embedded = address is None
        self._name = "DCGM" if address is None else f"DCGM at {address}"
        self._handle = ctypes.c_size_t()
        self._values = bytearray()
        self._replies: dict[str, tuple[int, ctypes.Array[ctypes.c_char]]] = {}
        self.max_group_size = 1024 if major >= 4 else 64
        self.link_owner_shift = 24 if major >= 4 else 16  # where a link's id holds its switch's or GPU's
        try:
            with _users_lock:
                _users.add(self)
                self._check("dcgmInit", self._library.dcgmInit())
            self._connect(address)
        except DriverError:
            self._leave()
            raise

    def close(self) -> None:
        """The engine drops our groups and watches with it."""
        if self._embedded:
            self._library.dcgmStopEmbedded(self._handle)
        else:
            self._library.dcgmDisconnect(self._handle)
        self._leave()

    def call(self, function: str, *arguments: object) -> None:
        """Raise RefusedError, or plain DriverError if the connection is of no more use."""
        if not hasattr(self._library, function):
            raise RefusedError(f"{self._name}: this version has no {function}", _FUNCTION_NOT_FOUND)
        self._check(function, getattr(self._library, function)(self._handle, *arguments))

    def query(self, function: str, sizes: dict[int, int], *arguments: object) -> tuple[int, memoryview]:
        """Fill a versioned struct, and return its version and bytes, which last until this is asked again.

        `sizes` has the struct's size by version. Each is tried in turn.
        """
        if function in self._replies:
            version, reply = self._replies[function]
            struct.pack_into("=I", reply, 0, _version_word(version, len(reply)))
            self.call(function, *arguments, reply)
            return version, memoryview(reply).cast("B")
        last = list(sizes)[-1]
        for version, size in sizes.items():
            self._replies[function] = version, ctypes.create_string_buffer(size)
            try:
                return self.query(function, sizes, *arguments)
            except RefusedError as error:
                del self._replies[function]
                if error.status != _VERSION_MISMATCH or version == last:
                    raise
        raise ValueError("no versions")

    def entity_group_of(self, field: int) -> int | None:
        """Return the smallest sort of entity that has the field, or None if it is unknown, or no number or text."""
        meta = self._library.DcgmFieldGetById(ctypes.c_ushort(field))
        if not meta:
            return None
        field_type, entity_group = _FIELD_META.unpack(ctypes.string_at(meta, _FIELD_META.size))
        return None if field_type == _BLOB else int(entity_group)

    def latest(self, entities: Sequence[Entity], fields: Sequence[int], *, live: bool = False) -> Iterator[FieldValue]:
        """Yield values from the engine's cache, or `live` from the driver. Use them up before the next call."""
        flags = _LIVE if live else _FROM_CACHE
        for some_fields in batches(fields, MAX_FIELDS):
            ids = (ctypes.c_ushort * len(some_fields))(*some_fields)
            for some in batches(entities, _VALUES_PER_CALL // len(ids)):
                size = len(some) * len(ids) * _VALUE.size
                if len(self._values) < size:
                    self._values = bytearray(size)
                pairs = struct.pack(f"={2 * len(some)}I", *(number for entity in some for number in entity))
                out = ctypes.byref(ctypes.c_char.from_buffer(self._values))
                self.call("dcgmEntitiesGetLatestValues", pairs, len(some), ids, len(ids), flags, out)
                yield from _field_values(memoryview(self._values)[:size])

    def events(self, group: ctypes.c_size_t, field_group: ctypes.c_size_t, since_us: int) -> list[Event]:
        """Return every value that the engine has kept of an integer field, from that time on."""
        found: list[Event] = []

        def take(entity_group: int, entity_id: int, values: int, count: int, _: object) -> int:
            for status, time_us, value in _PAST_VALUE.iter_unpack(ctypes.string_at(values, count * _PAST_VALUE.size)):
                if status == 0 and not isinstance(_integer(value), Missing):
                    found.append(Event(time_us, (entity_group, entity_id), value))
            return 0

        since = ctypes.c_longlong(since_us)
        next_since = ctypes.byref(ctypes.c_longlong())
        self.call("dcgmGetValuesSince_v2", group, field_group, since, next_since, _PastValues(take), None)
        return found

    def _connect(self, address: str | None) -> None:
        handle = ctypes.byref(self._handle)
        if address is None:
            status = self._library.dcgmStartEmbedded(_AUTOMATIC_MODE, handle)
            if status in _NO_GPUS:
                raise DriverAbsentError(f"DCGM: {self._text(status)}")
            self._check("dcgmStartEmbedded", status)
            return
        is_unix_socket = address.startswith("unix://")
        target = address.removeprefix("unix://").removeprefix("tcp://")
        version = _version_word(2, _CONNECT_OPTIONS.size)
        options = ctypes.create_string_buffer(
            _CONNECT_OPTIONS.pack(version, False, _CONNECT_TIMEOUT_MS, is_unix_socket)
        )
        if status := self._library.dcgmConnect_v2(target.encode(), options, handle):
            raise DriverError(f"{self._name}: can't connect: {self._text(status)}. Is nv-hostengine running there?")

    def _leave(self) -> None:
        with _users_lock:
            _users.discard(self)
            if not _users:
                self._library.dcgmShutdown()

    def _check(self, function: str, status: int) -> None:
        if status == 0:
            return
        message = f"{self._name}: {function}: {self._text(status)}"
        if status in (_TIMEOUT, _NOT_CONNECTED):
            raise DriverError(message)
        raise RefusedError(message, status)

    def _text(self, status: int) -> str:
        text = self._library.errorString(status) or b"error"
        return f"{text.decode(errors='replace')} ({status})"


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _version_word(version: int, size: int) -> int:
    """Return what each of DCGM's structs starts with."""
    return version << 24 | size


@functools.cache
def _load() -> tuple[ctypes.CDLL, int]:
    """Return the newest library that is installed, and its major version."""
    for major in (4, 3, 2):
        name = f"libdcgm.so.{major}"
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            if not str(error).startswith(f"{name}: cannot open"):
                raise DriverError(f"DCGM: {error}") from None
        else:
            library.errorString.restype = ctypes.c_char_p
            library.DcgmFieldGetById.restype = ctypes.c_void_p
            return library, major
    raise DriverAbsentError("DCGM: libdcgm.so.4 not found. It is needed for a remote engine too.")


def _field_values(values: memoryview) -> Iterator[FieldValue]:
    value: Value | Missing
    for index, entry in enumerate(_VALUE.iter_unpack(values)):
        entity_group, entity_id, field, field_type, status, time_us, number = entry
        if status != 0:
            value = _REASONS.get(status, Missing.FAILED)
            time_us = 0
        elif field_type in (_INT, _TIMESTAMP):
            value = _integer(number)
        elif field_type == _DOUBLE:
            value = _double(*_AS_DOUBLE.unpack_from(values, index * _VALUE.size + _VALUE_OFFSET))
        elif field_type == _STRING:
            raw = _AS_TEXT.unpack_from(values, index * _VALUE.size + _VALUE_OFFSET)[0]
            text = raw.partition(b"\0")[0].decode(errors="backslashreplace")
            value = _BLANK_TEXTS.get(text, text)
        else:
            value = Missing.NOT_SUPPORTED
        yield (entity_group, entity_id), field, time_us, value


def _integer(number: int) -> int | Missing:
    if number >= _INT64_BLANK or 0 <= number - _INT32_BLANK < len(_BLANKS):
        return _BLANKS[number % len(_BLANKS)]
    return number


def _double(number: float) -> float | Missing:
    if number < _DOUBLE_BLANK:
        return number
    if number < _DOUBLE_BLANK + len(_BLANKS):
        return _BLANKS[int(number) - _DOUBLE_BLANK]
    return Missing.FAILED
