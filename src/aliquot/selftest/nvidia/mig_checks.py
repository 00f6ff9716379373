"""Checks that the driver cuts a GPU in MIG mode as the scheduler and the agent expect."""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.mig_gpu import Profile
from aliquot.model.device import Device
from aliquot.selftest.nvidia.mig_bench import MigBench
from aliquot.selftest.processes import PATIENCE_S
from aliquot.selftest.results import CannotLookError, Verdict, judged
from aliquot.selftest.run import Run
from aliquot.selftest.slices.messages import Filled, Progress
from aliquot.support.errors import AliquotError
from aliquot.support.text import plural

_CONTEXT_MIB = 1024  # the most that the driver takes from an instance for one program
_BURN_AMOUNT = 10**7  # about 10 ms
_NEIGHBOUR_PART = 1 / 30  # of the run's duration
_BETWEEN_ROUNDS_S = 0.1
_LONGEST_PAUSE_S = 2


def check_mig(device: Device, run: Run) -> None:
    bench = MigBench(device, run.hold.keep)
    run.cleanup.callback(bench.clear)  # for when a signal ends a check
    checks: dict[str, Callable[[MigBench], Verdict]] = {
        "mig-placements": _check_placements,
        "mig-overlap": _check_overlap,
        "mig-memory": _check_memory,
        "mig-neighbour": partial(_check_neighbour, seconds=run.duration_s * _NEIGHBOUR_PART),
    }
    for name, check in checks.items():
        run.check(name, partial(_then_clear, check, bench))


def _then_clear(check: Callable[[MigBench], Verdict], bench: MigBench) -> Verdict:
    # Not `finally`: a failure to clear would then take the place of a signal's SystemExit, and the run would go on.
    try:
        verdict = check(bench)
    except AliquotError:
        bench.clear()
        raise
    bench.clear()
    return verdict


def _check_placements(bench: MigBench) -> Verdict:
    """Fill the GPU with each profile in turn."""
    filled = []
    for profile in bench.profiles():
        for start in profile.starts:
            made = bench.make(profile, start)
            if (made.start, made.size) != (start, profile.size):
                asked = f"a {profile.name} instance was asked for at position {start}, with a size of {profile.size}"
                return Verdict("fail", f"{asked}, and is at {made.start}, with a size of {made.size}")
        bench.clear()
        filled.append(f"{len(profile.starts)} {profile.name}")
    return Verdict("pass", f"the GPU took {', '.join(filled)}, each where it was asked for")


def _check_overlap(bench: MigBench) -> Verdict:
    profiles = bench.profiles()
    first = bench.make(profiles[0], profiles[0].starts[0])
    tried = 0
    for profile in profiles:
        for start in profile.starts:
            if not first.overlaps(start, profile.size):
                continue
            tried += 1
            try:
                bench.make(profile, start)
            except DriverError:
                continue
            return Verdict("fail", f"the driver made a {profile.name} instance at position {start}, over another")
    return Verdict("pass", f"the driver refused {plural(tried, 'instance')} over a {first.profile} instance")


def _check_memory(bench: MigBench) -> Verdict:
    profile = bench.profiles()[0]
    with bench.worker(bench.make(profile, profile.starts[0])) as worker:
        seen = worker.ask("fill", "cuMemAlloc", profile.memory_mib * 5 // 4, shape=Filled)
    return judge_memory(profile, seen)


def judge_memory(profile: Profile, seen: Filled) -> Verdict:
    subject = f"on a {profile.name} instance of {profile.memory_mib} MiB, a program with no limiter"
    if seen.refusal is None:
        return Verdict("fail", f"{subject} took {seen.held_mib} MiB and was never refused")
    least_mib = profile.memory_mib - _CONTEXT_MIB
    is_right = all(least_mib <= mib <= profile.memory_mib for mib in (seen.total_mib, seen.held_mib))
    return judged(is_right, f"{subject} saw {seen.total_mib} MiB, and was refused after {seen.held_mib}")


def _check_neighbour(bench: MigBench, seconds: float) -> Verdict:
    profile = bench.profiles()[0]
    if len(profile.starts) < 2:
        raise CannotLookError("the GPU has room for only one instance")
    with bench.worker(bench.make(profile, profile.starts[0])) as worker:
        launch_s = worker.ask("time_launches", _BURN_AMOUNT, 1, shape=float)
        start = time.monotonic()
        end = start + seconds
        worker.send("burn", _BURN_AMOUNT, launch_s, start, end)
        rounds = 0
        while not rounds or time.monotonic() < end:
            bench.remove(bench.make(profile, profile.starts[1]))
            rounds += 1
            time.sleep(_BETWEEN_ROUNDS_S)
        try:
            progress = worker.receive(Progress, seconds + PATIENCE_S)
            worker.ask("time_launches", _BURN_AMOUNT, 1, shape=float)  # The last round may have outlasted the burn.
        except DriverError as error:
            return Verdict("fail", f"a program failed while an instance came and went beside its own: {error}")
    return judge_neighbour(progress, rounds)


def judge_neighbour(progress: Progress, rounds: int) -> Verdict:
    pause_s = max(later - earlier for (earlier, _), (later, _) in pairwise(progress))
    beside = f"while an instance came and went beside its own {plural(rounds, 'time')}"
    if pause_s > _LONGEST_PAUSE_S:
        return Verdict("fail", f"a program finished no kernel for {pause_s:.1f} s {beside}")
    return Verdict("pass", f"a program kept running {beside}")
