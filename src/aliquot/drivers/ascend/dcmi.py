"""Ascend chips and their vNPUs, through DCMI."""

import ctypes
import struct
from typing import Any, NamedTuple

from aliquot.drivers.errors import DriverAbsentError, DriverError

_LIBRARIES = ("libdcmi.so", "/usr/local/dcmi/libdcmi.so", "/usr/local/Ascend/driver/lib64/driver/libdcmi.so")

_NOT_PERMITTED = -8002
_NO_DEVICE = -8008
_NOT_IN_CONTAINER = -8013
_FILE_FAILED = -8014
_BUSY = -8020
_UNSUPPORTED = -8255
_ERRORS = {
    -8001: "bad argument",
    _NOT_PERMITTED: "permission denied",
    -8003: "out of memory",
    -8004: "a buffer is too small",
    -8005: "internal error",
    -8006: "timed out",
    -8007: "bad device id",
    _NO_DEVICE: "no such device",
    -8009: "ioctl failed",
    -8010: "can't send to the chip",
    -8011: "no answer from the chip",
    -8012: "not ready",
    _NOT_IN_CONTAINER: "not available in an unprivileged container",
    _FILE_FAILED: "can't use a file",
    -8017: "its firmware is being upgraded",
    _BUSY: "busy",
    _UNSUPPORTED: "not supported",
}
_MAX_CARDS = 64
_MAX_PROCESSES = 1024  # DCMI takes no size. It lists at most 64 today.
_AI_CORE_USE = 2  # kinds of utilisation
_OVERALL_USE = 13
_NO_GROUP = 0xFFFFFFFF
_AUTOMATIC = 0xFFFFFFFF  # for a new vNPU's id or group

# Which of a chip's dies to identify.
_VDIE = 1
_DDIE = 2

# The main command of dcmi_get_device_info that is about vNPUs, and its subcommands.
_VNPU_COMMANDS = 52
_QUERY_VNPU = 0
_QUERY_TOTAL = 1
_QUERY_ACTIVITY = 5

# An Ascend 950 answers only these newer calls. Each takes a logic id in place of a card and a chip.
_V2_CALLS = {
    "dcmi_get_device_chip_info_v2": "dcmiv2_get_device_chip_info",
    "dcmi_get_device_die_v2": "dcmiv2_get_device_die_id",
    "dcmi_get_device_ecc_info": "dcmiv2_get_device_ecc_info",
    "dcmi_get_device_errorcode_v2": "dcmiv2_get_device_error_code_list",
    "dcmi_get_device_frequency": "dcmiv2_get_device_frequency",
    "dcmi_get_device_hbm_info": "dcmiv2_get_device_hbm_info",
    "dcmi_get_device_health": "dcmiv2_get_device_health",
    "dcmi_get_device_info": "dcmiv2_get_device_info",
    "dcmi_get_device_multi_utilization_rate": "dcmiv2_get_device_multi_utilization_rate",
    "dcmi_get_device_network_health": "dcmiv2_get_device_network_health",
    "dcmi_get_device_pcie_info_v2": "dcmiv2_get_device_pcie_info",
    "dcmi_get_device_power_info": "dcmiv2_get_device_power_info",
    "dcmi_get_device_resource_info": "dcmiv2_get_device_proc_mem_info",
    "dcmi_get_device_share_enable": "dcmiv2_get_device_share_enable",
    "dcmi_get_device_temperature": "dcmiv2_get_device_temperature",
    "dcmi_get_device_utilization_rate": "dcmiv2_get_device_utilization_rate",
    "dcmi_get_device_voltage": "dcmiv2_get_device_voltage",
    "dcmi_get_pcie_link_bandwidth_info": "dcmiv2_get_pcie_link_bandwidth_info",
    "dcmi_set_device_share_enable": "dcmiv2_set_device_share_enable",
}

# Huawei's structs, with the fields that we don't read as padding.
_CHIP_INFO = struct.Struct("=32s32s32sI32s")  # type, name, version, AI cores, and from the second version on, variant
_CREATE_REQUEST = struct.Struct("=II32s64x")  # id, group, template
_CREATE_REPLY_BYTES = 52  # It starts with the id.
_DIE = struct.Struct("=5I")
HBM_INFO = struct.Struct("=Q8xQiI")  # MiB, MiB used, Celsius, percent of its bandwidth
DDR_INFO = struct.Struct("=QQ96x")  # MiB, MiB available
_PROCESS = struct.Struct("=i4xQ")  # pid, bytes
_TOTAL = struct.Struct("=33I76xf50xH96x")  # count, 32 ids, AI cores, AI CPUs
_VNPU = struct.Struct("=I4x16s4xI40xI36xf20xQ120x")  # id, template, in use, group, AI cores, MiB
_ACTIVITY = struct.Struct("=172xIQQ72x")  # percent, total KiB, free KiB


class DcmiError(DriverError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function}: {_ERRORS.get(status, 'error')} ({status})", unsupported=status == _UNSUPPORTED)
        self.status = status
        self.denied = status in (_NOT_PERMITTED, _NOT_IN_CONTAINER)


class ChipInUseError(DriverError):
    """A container has the chip open, so its share flag can't change."""


class ChipAddress(NamedTuple):
    card: int  # for an Ascend 950, its logic id
    chip: int


class Vnpu(NamedTuple):
    id: int
    template: str
    in_use: bool  # False too for a running container that has not opened it yet
    group: int | None  # Only a 310P has groups.
    ai_cores: int
    memory_mib: int | None = None


class VnpuActivity(NamedTuple):
    percent: int  # of its own AI cores
    total_kib: int
    free_kib: int


class _ChipInfo(NamedTuple):
    make: str
    name: str
    version: str
    ai_cores: int
    variant: str


class _Totals(NamedTuple):
    """A size is 0 if the driver doesn't tell it this way."""

    vnpu_ids: list[int] | None  # None if the driver won't tell this user
    ai_cores: int = 0
    ai_cpus: int = 0


class Npu(NamedTuple):
    address: ChipAddress
    physical_id: int
    uuid: str
    name: str
    version: str
    memory_mib: int | None
    ai_cores: int | None
    ai_cpus: int | None
    health: int  # 0 is well
    vnpus: tuple[Vnpu, ...] | None  # None if the driver won't tell this user
    logic_id: int
    make: str = ""  # DCMI's chip type, which is Ascend
    variant: str = ""  # such as 9382, for a chip whose name stands for several
    on_duo_card: bool = False


class Dcmi:
    def __init__(self) -> None:
        self._library = _load()
        self.is_v2 = False
        try:
            self.call("dcmi_init")
        except DriverError as error:
            if not error.unsupported:
                raise
            self.call("dcmiv2_init")
            self.is_v2 = True

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(256)
        function = "dcmiv2_get_driver_version" if self.is_v2 else "dcmi_get_driver_version"
        self.call(function, text, len(text) - 1)
        return _text(text.raw)

    def addresses(self) -> list[ChipAddress]:
        count = ctypes.c_int()
        ids = (ctypes.c_int * _MAX_CARDS)()
        if self.is_v2:
            self.call("dcmiv2_get_device_list", ids, ctypes.byref(count), _MAX_CARDS)
            return [ChipAddress(card=id, chip=0) for id in ids[: count.value]]
        self.call("dcmi_get_card_list", ctypes.byref(count), ids, _MAX_CARDS)
        addresses = []
        for card in ids[: count.value]:
            addresses += [ChipAddress(card, chip) for chip in range(self._chips_in(card))]
        return addresses

    def npu(self, address: ChipAddress) -> Npu:
        logic_id, physical_id = self._ids(address)
        info = self._chip_info(address)
        die = self.read("dcmi_get_device_die_v2", _DIE, *address, _DDIE if self.is_v2 else _VDIE)
        totals = self._totals_if_told(address)
        vnpus = None if totals.vnpu_ids is None else self._vnpus(address, totals.vnpu_ids)
        return Npu(
            address=address,
            physical_id=physical_id,
            logic_id=logic_id,
            uuid="-".join(f"{word:08X}" for word in die),
            make=info.make,
            name=info.name,
            version=info.version,
            memory_mib=self._memory_mib(address),
            ai_cores=totals.ai_cores or info.ai_cores or None,
            ai_cpus=totals.ai_cpus or None,
            health=self.number("dcmi_get_device_health", *address),
            vnpus=vnpus,
            variant="" if info.variant == info.name else info.variant,
            # Its product's name would say so too, but that comes from the card's controller, which may not answer.
            on_duo_card="310P" in info.name and (address.chip > 0 or self._chips_in(address.card) > 1),
        )

    def _ids(self, address: ChipAddress) -> tuple[int, int]:
        """Return the logic id and the physical id."""
        if self.is_v2:
            return address.card, self.number("dcmiv2_get_chip_phy_id_by_dev_id", address.card)
        logic_id = ctypes.c_int()
        self.call("dcmi_get_device_logic_id", ctypes.byref(logic_id), *address)
        return logic_id.value, self.number("dcmi_get_device_phyid_from_logicid", logic_id.value)

    def _chip_info(self, address: ChipAddress) -> _ChipInfo:
        try:
            fields = self.read("dcmi_get_device_chip_info_v2", _CHIP_INFO, *address)
        except DriverError as error:
            if not error.unsupported:
                raise
            fields = self.read("dcmi_get_device_chip_info", _CHIP_INFO, *address)
        make, name, version, ai_cores, variant = fields
        return _ChipInfo(_text(make), _text(name), _text(version), ai_cores, _text(variant))

    def _totals(self, address: ChipAddress) -> _Totals:
        count, *ids, ai_cores, ai_cpus = _TOTAL.unpack(self._query(address, _QUERY_TOTAL, _TOTAL))
        return _Totals(vnpu_ids=ids[:count], ai_cores=round(ai_cores), ai_cpus=ai_cpus)

    def _totals_if_told(self, address: ChipAddress) -> _Totals:
        try:
            return self._totals(address)
        except DcmiError as error:
            if error.denied:
                return _Totals(vnpu_ids=None)
            if error.unsupported:
                return _Totals(vnpu_ids=[])
            raise

    def _vnpus(self, address: ChipAddress, ids: list[int]) -> tuple[Vnpu, ...]:
        vnpus = [self.vnpu(address, id) for id in ids]
        return tuple(vnpu for vnpu in vnpus if vnpu)

    def vnpu(self, address: ChipAddress, id: int) -> Vnpu | None:
        """Return a vNPU, or None if it has gone, as one does whenever its container stops."""
        try:
            reply = self._query(address, _QUERY_VNPU, _VNPU, id)
        except DriverError:
            remaining_ids = self._totals(address).vnpu_ids or []
            if id in remaining_ids:
                raise
            return None
        _, template, in_use, group, ai_cores, memory_mib = _VNPU.unpack(reply)
        return Vnpu(
            id=id,
            template=_text(template),
            in_use=bool(in_use),
            group=None if group == _NO_GROUP else group,
            ai_cores=round(ai_cores),
            memory_mib=memory_mib or None,
        )

    def vnpu_activity(self, address: ChipAddress, id: int) -> VnpuActivity:
        return VnpuActivity(*_ACTIVITY.unpack(self._query(address, _QUERY_ACTIVITY, _ACTIVITY, id)))

    def create_vnpu(self, address: ChipAddress, template: str) -> int:
        """Make a vNPU, and return its id. A pod's is made by the container runtime instead."""
        request = _CREATE_REQUEST.pack(_AUTOMATIC, _AUTOMATIC, template.encode())
        reply = ctypes.create_string_buffer(_CREATE_REPLY_BYTES)
        self.call("dcmi_create_vdevice", *address, ctypes.create_string_buffer(request), reply)
        return int(struct.unpack_from("I", reply)[0])

    def destroy_vnpu(self, address: ChipAddress, id: int) -> None:
        try:
            self.call("dcmi_set_destroy_vdevice", *address, id)
        except DcmiError as error:
            if error.status not in (_BUSY, _FILE_FAILED):
                raise
            hint = "DCMI must be able to write the node's /run/vnpu_cfg_lock and /etc/vnpu.cfg"
            raise DriverError(f"{error}. {hint}") from None

    def may_create_vnpus(self) -> bool:
        # This creates nothing: the driver checks who is asking before it finds that there is no card -1.
        request = ctypes.create_string_buffer(_CREATE_REQUEST.size)
        reply = ctypes.create_string_buffer(_CREATE_REPLY_BYTES)
        try:
            self.call("dcmi_create_vdevice", -1, -1, request, reply)
        except DcmiError as error:
            return not error.denied
        return True

    def memory_by_process(self, address: ChipAddress) -> dict[int, int]:
        """Return bytes by the host's pid. An unprivileged container is told only of its own, by its own ids."""
        count = ctypes.c_int()
        processes = ctypes.create_string_buffer(_MAX_PROCESSES * _PROCESS.size)
        self.call("dcmi_get_device_resource_info", *address, processes, ctypes.byref(count))
        listed = memoryview(processes)[: max(0, count.value) * _PROCESS.size]
        return dict(_PROCESS.iter_unpack(listed))

    def busy_ratio(self, address: ChipAddress) -> float | None:
        """Return how busy the chip is, or None while its sensor gives no figure."""
        try:
            percent = self.number("dcmi_get_device_utilization_rate", *address, _OVERALL_USE)
        except DcmiError:  # Older chips and drivers tell only of the AI cores.
            percent = self.number("dcmi_get_device_utilization_rate", *address, _AI_CORE_USE)
        return percent / 100 if percent <= 100 else None

    def is_shared(self, address: ChipAddress) -> bool:
        """Whether several unprivileged containers may open the chip at once. The host's processes always may."""
        return bool(self.number("dcmi_get_device_share_enable", *address))

    def set_shared(self, address: ChipAddress, shared: bool) -> None:
        """Set the chip's share flag until the next boot, and with a 910C's that of its other die.

        This takes root on bare metal, or in a privileged container there.
        """
        try:
            self.call("dcmi_set_device_share_enable", *address, int(shared))
        except DcmiError as error:
            # A caller without the right is refused earlier. This is how the kernel's EBUSY comes back.
            if error.status not in (_NOT_IN_CONTAINER, _BUSY):
                raise
            raise ChipInUseError("a container has the chip open, so its share flag can't be changed") from None

    def dies_work_apart(self) -> bool:
        """Whether DCMI works in a container that has only one die of a 910C. Other chips don't support this call."""
        return bool(self.number("dcmi_get_multi_die_policy"))

    def let_dies_work_apart(self) -> None:
        """Set the whole machine's multi-die policy, which takes the same rights as `set_shared`."""
        self.call("dcmi_set_multi_die_policy", 1)

    def _chips_in(self, card: int) -> int:
        try:
            return self.number("dcmi_get_device_num_in_card", card)
        except DriverError:
            return 1  # Reading that chip then reports the fault, and the other cards are not lost with it.

    def _memory_mib(self, address: ChipAddress) -> int | None:
        """Return the size of the chip's HBM if it has that, and otherwise of its DDR."""
        for function, layout in (
            ("dcmi_get_device_hbm_info", HBM_INFO),
            ("dcmi_get_device_memory_info_v3", DDR_INFO),
        ):
            try:
                size_mib, *_ = self.read(function, layout, *address)
                if size_mib:
                    return int(size_mib)
            except DriverError as error:
                if not error.unsupported:
                    raise
        return None

    def _query(self, address: ChipAddress, query: int, layout: struct.Struct, id: int = 0) -> bytes:
        buffer = ctypes.create_string_buffer(struct.pack("I", id), layout.size)
        size = ctypes.c_uint(layout.size)
        self.call("dcmi_get_device_info", *address, _VNPU_COMMANDS, query, buffer, ctypes.byref(size))
        return buffer.raw

    def read(self, function: str, layout: struct.Struct, *arguments: int, given: bytes = b"") -> tuple[Any, ...]:
        """Call a function whose last parameter is its output. `given` is how that has to start."""
        buffer = ctypes.create_string_buffer(given, layout.size)
        self.call(function, *arguments, buffer)
        return layout.unpack(buffer)

    def number(self, function: str, *arguments: int) -> int:
        number = ctypes.c_uint()
        self.call(function, *arguments, ctypes.byref(number))
        return number.value

    def call(self, function: str, *arguments: object) -> None:
        if self.is_v2 and function in _V2_CALLS:
            logic_id, _chip, *rest = arguments
            function = _V2_CALLS[function]
            arguments = (logic_id, *rest)
        if not hasattr(self._library, function):  # as in an old driver
            raise DcmiError(function, _UNSUPPORTED)
        status = getattr(self._library, function)(*arguments)
        if status == _NO_DEVICE and function == "dcmi_init":
            raise DriverAbsentError("DCMI: no devices")
        if status != 0:
            raise DcmiError(function, status)


def _load() -> ctypes.CDLL:
    for path in _LIBRARIES:
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            if not str(error).startswith(f"{path}: cannot open"):
                raise DriverError(f"DCMI: {error}") from None
    raise DriverAbsentError("DCMI: libdcmi.so not found")


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="backslashreplace")
