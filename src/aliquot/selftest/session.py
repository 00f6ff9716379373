"""One run of the selftest: it holds idle devices, makes the checks, and records the driver."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aliquot.config.config import Config
from aliquot.drivers.ascend.driver import AscendDriver
from aliquot.drivers.ascend.scanner import npus_in
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.driver import NvidiaDriver
from aliquot.host.state import why_unfit_for_a_ledger
from aliquot.model.device import Device
from aliquot.model.kind import Offer
from aliquot.selftest.ascend.selftest import Ascend
from aliquot.selftest.hold import Hold, device_name, hold_idle_devices, refuse_wrong_place
from aliquot.selftest.names import ASCEND_CHECKS, ASCEND_PART, GPU_CHECKS, GPU_PARTS
from aliquot.selftest.nvidia.caps import check_caps
from aliquot.selftest.nvidia.figures import check_compute_figures, check_memory_figures
from aliquot.selftest.nvidia.harness import Harness
from aliquot.selftest.nvidia.memory_limit import check_memory_limit
from aliquot.selftest.nvidia.pair import Pair, Phase
from aliquot.selftest.nvidia.recording import compute, fields, memory, samples
from aliquot.selftest.processes import ChildError
from aliquot.selftest.recording import rows
from aliquot.selftest.recording.file import Recorder
from aliquot.selftest.results import CannotLookError, Check, DisturbedError, Verdict
from aliquot.selftest.signals import exit_on_signals
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.kinds import NVIDIA

if TYPE_CHECKING:
    from aliquot.selftest.node import ClusterNode

_RECORDERS: dict[str, Callable[[Harness, Recorder, float], None]] = {
    "fields": fields.record_fields,
    "samples": samples.record_samples,
    "memory": memory.record_memory,
    "caps": compute.record_caps,
    "time-slices": compute.record_time_slices,
    "calls": compute.record_calls,
    "frameworks": memory.record_frameworks,
    "kernel-names": compute.record_kernel_names,
}


class Settings(NamedTuple):
    duration_s: float
    checks: tuple[str, ...]
    parts: tuple[str, ...] = ()
    out: Path | None = None
    config: Config | None = None
    node: "ClusterNode | None" = None
    is_shared_machine: bool = True


class Outcome(NamedTuple):
    simulated: bool
    checks: list[Check]
    disturbance: DisturbedError | None  # why it ended early


def run_selftest(settings: Settings, report: Callable[[Check], None], say: Callable[[str], None]) -> Outcome:
    """`report` gets each check as it ends, and `say` what a person who waits would like to know."""
    exit_on_signals()
    if settings.is_shared_machine:
        refuse_wrong_place()
    config = settings.config or Config()
    discovery = Discovery(config, Offer())
    scan = discovery.scan()
    ascend = Ascend(discovery, scan, config)
    asked = {*settings.checks, *settings.parts}
    wants_gpu = not asked.isdisjoint((*GPU_CHECKS, *GPU_PARTS))
    wants_chips = not asked.isdisjoint((*ASCEND_CHECKS, ASCEND_PART))
    devices = [device for device in scan.devices if (wants_gpu if device.kind == NVIDIA else wants_chips)]
    with hold_idle_devices(scan, devices, settings.node) as hold:
        # Chips that discovery drops are what its check is for, and that check touches no chip.
        if not hold.devices and not (wants_chips and ascend.has_only_dropped_chips):
            reasons = "; ".join([*hold.refusals.values(), *scan.problems])
            if not reasons:
                raise InputError("there is no device to test. To try without one: aliquot sim -- aliquot selftest")
            raise InputError(f"there is no idle device: {reasons}. Run it again when one is free.")
        with closing(Recorder(settings.out)) as recorder:
            header = _header(settings, discovery, list(hold.devices.values()))
            recorder.save(header)
            for device, recorded in zip(hold.devices.values(), header.devices, strict=True):
                say(f"testing {device_name(device)}: {device.model}, driver {recorded.driver}")
            session = _Session(settings, hold, recorder, report, say)
            session.run(ascend)
    simulated = header.simulated or any("simulated" in npu.version for npu in npus_in(scan).values())
    return Outcome(simulated, session.checks, session.disturbance)


def _header(settings: Settings, discovery: Discovery, devices: list[Device]) -> rows.Header:
    try:
        version = metadata.version("aliquot")
    except metadata.PackageNotFoundError:  # It runs from a checkout, as under `make test-gpu`.
        version = "unknown"
    return rows.Header(
        version=rows.RECORDING_VERSION,
        aliquot=version,
        linux=os.uname().release,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        simulated=any("simulated" in device.model for device in devices),
        duration_s=settings.duration_s,
        devices=[_recorded(device, discovery) for device in devices],
    )


def _recorded(device: Device, discovery: Discovery) -> rows.RecordedDevice:
    nvml = discovery.driver(NvidiaDriver).nvml
    dcmi = discovery.driver(AscendDriver).dcmi
    driver, architecture = "unknown", None
    try:
        if device.kind == NVIDIA and nvml:
            driver, _ = nvml.versions()
            architecture = nvml.architecture(device.index)
        elif dcmi:
            driver = dcmi.driver_version()
    except DriverError as error:
        driver += f" ({error})"
    return rows.RecordedDevice(device.kind, device.model, device.memory_mib, driver, architecture)


def _new_state_dir() -> tempfile.TemporaryDirectory[str]:
    """For the ledger of the selftest's own jobs. Under Slurm, TMPDIR is often on a shared file system."""
    usual = Path(tempfile.gettempdir())
    parent = "/var/tmp" if why_unfit_for_a_ledger(usual) else usual
    return tempfile.TemporaryDirectory(prefix="aliquot-selftest-", dir=parent)


class _Session:
    def __init__(
        self,
        settings: Settings,
        hold: Hold,
        recorder: Recorder,
        report: Callable[[Check], None],
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._hold, self._recorder = settings, hold, recorder
        self._report, self._say = report, say
        self.checks: list[Check] = []
        self.disturbance: DisturbedError | None = None

    def run(self, ascend: Ascend) -> None:
        with ExitStack() as stack:
            harness = None
            if NVIDIA in self._hold.devices:
                folder = stack.enter_context(_new_state_dir())
                harness = Harness(self._hold.devices[NVIDIA], Path(folder), self._hold.keep)
                stack.callback(harness.close)
                self._check_gpu(harness)
            elif NVIDIA in self._hold.refusals:
                skipped = Verdict("skip", f"no GPU is idle: {self._hold.refusals[NVIDIA]}")
                self._check_all(dict.fromkeys(GPU_CHECKS, lambda: skipped))
            if ascend.is_present:
                templates = partial(ascend.check_templates, self._hold)
                self._check_all({"ascend-discovery": ascend.check_discovery, "ascend-templates": templates})
                self._record(ASCEND_PART, partial(ascend.record, self._hold, self._recorder))
            if harness is not None:
                for part in GPU_PARTS:
                    self._record(part, partial(_RECORDERS[part], harness, self._recorder, self._settings.duration_s))
        if self.disturbance is None:
            self._recorder.save(rows.Finished())

    def _check_gpu(self, harness: Harness) -> None:
        def save(phase: Phase) -> None:
            job_ids = [pair.jobs[cap].job_id for cap in phase.caps]
            start, end, progress = phase.load
            self._recorder.save(rows.CheckedPhase(list(phase.caps), job_ids, start, end, progress, phase.scrapes))

        with ExitStack() as stack:
            scraping = "compute-figures" in self._settings.checks
            pair = Pair(harness, stack, self._settings.duration_s, scraping, save)
            self._check_all(
                {
                    "memory-limit": partial(check_memory_limit, harness),
                    "cap-30": partial(check_caps, pair, (30,)),
                    "cap-70": partial(check_caps, pair, (70,)),
                    "caps-side-by-side": partial(check_caps, pair, (30, 70)),
                    "compute-figures": partial(check_compute_figures, pair),
                    "memory-figures": partial(check_memory_figures, pair),
                }
            )

    def _check_all(self, checks: Mapping[str, Callable[[], Verdict]]) -> None:
        for name, make in checks.items():
            if name in self._settings.checks:
                check = Check(name, *self._verdict(make))
                self.checks.append(check)
                self._recorder.save(rows.Checked(check))
                self._report(check)

    def _verdict(self, make: Callable[[], Verdict]) -> Verdict:
        try:
            if self.disturbance is None:
                return make()
        except (DriverError, ChildError) as error:
            return Verdict("fail", str(error))
        except CannotLookError as error:
            return Verdict("skip", str(error))
        except DisturbedError as error:
            self.disturbance = error
        return Verdict("skip", str(self.disturbance))

    def _record(self, part: str, record: Callable[[], None]) -> None:
        if part not in self._settings.parts or self.disturbance is not None:
            return
        self._say(f"recording {part}")
        self._recorder.save(rows.PartBegan(part))
        try:
            with self._recorder.attempting(f"the rest of the part {part}"):
                record()
        except DisturbedError as error:
            self.disturbance = error
            self._recorder.save(rows.NotRecorded("the rest", str(error)))
        else:
            self._recorder.save(rows.PartEnded(part))
