"""What a vendor's checks work with: the devices that are held, and where verdicts and rows go."""

from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from aliquot.drivers.errors import DriverError
from aliquot.model.device import Device
from aliquot.selftest.processes import ChildError
from aliquot.selftest.recording import rows
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.results import CannotLookError, Check, DisturbedError, Verdict

_Made = TypeVar("_Made")


class Hold(NamedTuple):
    devices: dict[str, Device]  # the one to test, by its sort, which is usually its kind
    refusals: dict[str, str]  # why no device of a sort could be had
    keep: Callable[[], None]  # raises DisturbedError once the devices are no longer the selftest's


class Run:
    """Makes the checks and records the parts that were asked for. Once it is disturbed, it touches no device."""

    def __init__(
        self,
        *,
        asked: Collection[str],
        duration_s: float,
        hold: Hold,
        recorder: Recorder,
        report: Callable[[Check], None],
        say: Callable[[str], None],
    ) -> None:
        self.asked = asked  # the names of checks and of parts
        self.duration_s = duration_s
        self.hold = hold
        self.recorder = recorder
        self.cleanup = ExitStack()  # closed after the last part
        self.checks: list[Check] = []
        self.disturbance: DisturbedError | None = None
        self._report = report
        self._say = say

    def check(self, name: str, make: Callable[[], Verdict]) -> None:
        if name in self.asked:
            self.add_verdict(name, self._attempt(make))

    def skip(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self.check(name, lambda: Verdict("skip", reason))

    def prepare(self, names: Iterable[str], make: Callable[[], _Made]) -> _Made | None:
        """Make what these checks need. If that can't be done, return None, and give each the verdict that follows."""
        made = self._attempt(make)
        if not isinstance(made, Verdict):
            return made
        for name in names:
            self.check(name, lambda: made)
        return None

    def add_verdict(self, name: str, verdict: Verdict) -> None:
        check = Check(name, verdict.status, verdict.detail)
        self.checks.append(check)
        self.recorder.save(rows.Checked(check))
        self._report(check)

    def _attempt(self, make: Callable[[], _Made]) -> _Made | Verdict:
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

    def record(self, part: str, record: Callable[[], None]) -> None:
        if part not in self.asked or self.disturbance is not None:
            return
        self._say(f"recording {part}")
        self.recorder.save(rows.PartBegan(part))
        try:
            with self.recorder.attempting(f"the rest of the part {part}"):
                record()
        except DisturbedError as error:
            self.disturbance = error
            self.recorder.save(rows.NotRecorded("the rest", str(error)))
        else:
            self.recorder.save(rows.PartEnded(part))
