"""`aliquot load`."""

import itertools
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from aliquot.cli import completers, units
from aliquot.cli.inputs import json_option
from aliquot.cli.text import console, print_json, printable
from aliquot.support.errors import AliquotError, InputError

if TYPE_CHECKING:
    from aliquot.drivers.nvidia.cuda import Device
    from aliquot.monitor.load.catalog import Load
    from aliquot.monitor.load.runner import Course, Outcome, Runner


@click.command()
@click.argument("loads", metavar="[LOAD]...", nargs=-1, shell_complete=completers.loads)
@click.option("-d", "--duration", type=units.duration("1ms"), default="30s", metavar="DURATION", help="Of each load.")
@click.option("-i", "--devices", metavar="LIST", help="GPUs as CUDA numbers them, such as 0,1. By default all.")
@click.option("--level", type=units.whole(1, 100, "%"), default=100, metavar="PERCENT", help="How hard to drive.")
@click.option("--ramp", is_flag=True, help="Rise from 0 to the level during each load.")
@click.option("--rounds", type=units.whole(1), metavar="N", help="Go through the loads N times. By default once.")
@click.option("--forever", is_flag=True, help="Go round until stopped.")
@json_option
def command(
    loads: tuple[str, ...],
    duration: float,
    devices: str | None,
    level: int,
    ramp: bool,
    rounds: int | None,
    forever: bool,
    json: bool,
) -> None:
    """Drive each unit of a GPU in turn, to see its metric move.

    A LOAD is a name or the id of the DCGM field that it moves. By default, all but engine.

    \b
      1001 engine      1004 tensor   1007 fp32      1010 pcie-rx
      1002 sm          1005 memory   1008 fp16      1011 nvlink-tx
      1003 occupancy   1006 fp64     1009 pcie-tx   1012 nvlink-rx

    \b
    Examples:
      aliquot load --duration 2m --forever
      aliquot run --memory 4Gi -- aliquot load tensor 1005 --level 60 --ramp
    """
    from msgspec.structs import asdict

    from aliquot.monitor.load.catalog import choose
    from aliquot.monitor.load.runner import Course, Runner

    cycle = choose(loads)
    if rounds and forever:
        raise InputError("give --rounds or --forever, not both.")
    last_round = None
    if not forever:
        last_round = rounds or 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit_on_signal)  # Process 1 would ignore SIGTERM.
    gpus = _gpus(devices)
    course = Course(duration_s=duration, level=level / 100, ramp=ramp)
    with closing(Runner(gpus, course)) as runner:
        signals = _stop_on_signals(runner)
        for gpu in gpus:
            _say(f"GPU {gpu.ordinal}: {gpu.name}, {gpu.uuid}", json)
        totals = _go_round(runner, cycle, last_round, json)
    if json:
        print_json(
            {
                "gpus": [{"index": gpu.ordinal, "uuid": gpu.uuid, "model": gpu.name} for gpu in gpus],
                "simulated": any("simulated" in gpu.name for gpu in gpus),
                "stopped": bool(signals),
                "loads": [asdict(total) for total in totals],
            }
        )
    if signals:
        _say("Stopped.", json)
        sys.exit(0 if forever else 128 + signals[0])
    if all(total.skipped for total in totals):
        raise AliquotError("none of those loads can run here.")


def _exit_on_signal(number: int, frame: object) -> None:
    sys.exit(128 + number)


def _gpus(listed: str | None) -> list["Device"]:
    from aliquot.drivers.errors import DriverAbsentError
    from aliquot.drivers.nvidia import cuda

    try:
        visible = {str(device.ordinal): device for device in cuda.devices()}
    except DriverAbsentError as error:
        raise AliquotError(f"{error}. This needs an NVIDIA GPU. To try without: aliquot sim -- aliquot load") from None
    if listed is None:
        return list(visible.values())
    words = listed.replace(",", " ").split() or [listed]  # An empty list is refused like a wrong number.
    for word in words:
        if word not in visible:
            raise InputError(f"--devices: CUDA sees no GPU {word[:40]!r}. Choose from {', '.join(visible)}.")
    return [visible[word] for word in dict.fromkeys(words)]


def _stop_on_signals(runner: "Runner") -> list[int]:
    """Have a signal stop the runner, and a second one end the process, in case a GPU has hung.

    Return a list to which the signals are added as they come.
    """
    signals = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        runner.stopping = True
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return signals


def _go_round(runner: "Runner", cycle: list["Load"], rounds: int | None, json: bool) -> list["Outcome"]:
    """Run the loads in turn, that many times or else until stopped. Return each load's totals on each GPU."""
    totals: dict[tuple[str, int], Outcome] = {}
    round_numbers = itertools.count(1) if rounds is None else range(1, rounds + 1)
    for round_number in round_numbers:
        for position, load in enumerate(cycle, 1):
            if runner.stopping:
                break
            step = f"{position}/{len(cycle)}"
            if rounds != 1:
                step = f"round {round_number}, {step}"
            title = f"[{step}] {load.name} ({load.field})"
            with _progress(title, runner.course, json) as tick:
                outcomes = runner.run(load, tick)
            _report(title, outcomes, json)
            for outcome in outcomes:
                key = (outcome.load, outcome.gpu)
                totals[key] = _add(totals.get(key), outcome)
        if runner.stopping or all(total.skipped for total in totals.values()):
            break
    return list(totals.values())


def _report(title: str, outcomes: list["Outcome"], json: bool) -> None:
    """Say how a load went, with one line for the GPUs on which it went alike."""
    places: dict[str, list[str]] = {}
    for outcome in outcomes:
        places.setdefault(_describe(outcome), []).append(_place(outcome))
    for description, alike in places.items():
        _say(f"{title} on GPU {', '.join(alike)}: {description}", json)


def _add(total: "Outcome | None", latest: "Outcome") -> "Outcome":
    """Return the latest outcome, with the time and the bytes of the earlier ones added."""
    from msgspec.structs import replace

    seconds = latest.seconds
    copied_bytes = latest.copied_bytes
    if total is not None:
        seconds += total.seconds
        copied_bytes += total.copied_bytes
    return replace(latest, seconds=round(seconds, 3), copied_bytes=copied_bytes)


@contextmanager
def _progress(title: str, course: "Course", json: bool) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal, and elsewhere one line. Yield what to call with the seconds that have passed."""
    if json or not console().is_interactive:
        manner = "rising to" if course.ramp else "at"
        _say(f"{title}: {manner} {course.level:.0%} for {course.duration_s:g} s", json)
        yield lambda elapsed_s: None
        return
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (TextColumn(title, markup=False), BarColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console(), transient=True, auto_refresh=False) as progress:
        task = progress.add_task("", total=course.duration_s)

        def tick(elapsed_s: float) -> None:
            text = f"at {course.level_at(elapsed_s):.0%}, {max(0, course.duration_s - elapsed_s):.0f} s left"
            progress.update(task, completed=elapsed_s, description=text, refresh=True)

        yield tick


def _place(outcome: "Outcome") -> str:
    return str(outcome.gpu) if outcome.peer is None else f"{outcome.gpu} with {outcome.peer}"


def _describe(outcome: "Outcome") -> str:
    if outcome.skipped:
        return f"skipped, {outcome.skipped}"
    speed = f", {outcome.copied_bytes / outcome.seconds / 1e9:.1f} GB/s" if outcome.copied_bytes else ""
    return f"ran for {outcome.seconds:.1f} s{speed}"


def _say(text: str, json: bool) -> None:
    print(printable(text), file=sys.stderr if json else sys.stdout, flush=True)
