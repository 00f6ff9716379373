"""The signs that a workload was cut too deep. No I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Wish
from aliquot.kube.objects.right_sizing import Amount, Cut, Note
from aliquot.monitor.advice.rules import Rules, is_at_limit
from aliquot.monitor.advice.runs import Run
from aliquot.rightsize.members import Member, record_of

# A job that gave up its cap gets it back at twice the use that let it, so that one near that use doesn't go to and fro.
_BUSY_AGAIN = 2
_MOST_UNCAPPED_CORES = 75
_LEAST_BUSY_S = 600


class Signal(NamedTuple):
    why: str
    pod_name: str
    of_memory: bool = True
    of_compute: bool = False


def from_pods(members: Sequence[Member], cut: Cut) -> Iterator[Signal]:
    for member in members:
        # An older note is of an earlier cut, which has been undone already.
        if member.note and member.note.at >= cut.since and not member.is_manual:
            yield from _from_pod(member, member.note)


def _from_pod(member: Member, note: Note) -> Iterator[Signal]:
    name = member.pod.metadata.name
    wish = resizes.readable(Wish, member.pod.metadata.annotations)
    has_wished = wish is not None and wish.container == member.holder and wish.number > note.wish
    # The scheduler has given memory back. A later wish, of another container, may have taken this one's place.
    has_grown = not (note.request or note.is_fixed) and member.size and member.size.memory_mib > note.memory_mib
    if (has_wished and not member.is_elastic) or (has_grown and not member.slices[0].template):
        yield Signal(f"{name} reached its memory limit", name)

    answer = record_of(member.pod).answer
    if answer and answer.request == note.request and answer.refusal and answer.refusal.cause == "holds-more":
        yield Signal(f"{name} held more memory than it was to be cut to", name)

    crash = member.last_crash()
    if crash and crash[0] > note.at and member.size != note.asked:
        yield Signal(f"{name} failed with status {crash[1]} after it was cut", name, of_compute=True)


def from_memory(runs: Sequence[Run], asked: Amount, cut: Cut, too_small_mib: int) -> Iterator[Signal]:
    """A limit up to `too_small_mib` is that of an earlier cut."""
    for run in runs:
        for use in run.devices.values():
            is_cut = use.memory_mib is not None and too_small_mib < use.memory_mib < asked.memory_mib
            if is_cut and run.ended > cut.since and is_at_limit(use.peak_memory_mib, use.memory_mib):
                why = f"{run.instance} used {use.peak_memory_mib} of its {use.memory_mib} MiB"
                yield Signal(why, run.instance)


def from_compute(recent: Sequence[Run], asked: Amount, cut: Cut, rules: Rules) -> Iterator[Signal]:
    if cut.size.cores == asked.cores:
        return
    busy_again = min(_MOST_UNCAPPED_CORES, _BUSY_AGAIN * rules.uncapped_cores)
    for run in recent:
        for use in run.devices.values():
            if run.ended <= cut.since or use.cores >= asked.cores:
                continue
            if is_at_limit(use.busy_cores, use.cores):
                why = f"{run.instance} works at its cap of {use.cores}%"
                yield Signal(why, run.instance, of_memory=False, of_compute=True)
            elif not use.cores and use.compute_known_s >= _LEAST_BUSY_S and (use.mean_cores or 0) > busy_again:
                why = f"{run.instance} uses {use.mean_cores:.0f}% of its device, and has none reserved"
                yield Signal(why, run.instance, of_memory=False, of_compute=True)
