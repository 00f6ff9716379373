"""`aliquot selftest --compare`."""

from pathlib import Path

import click
import msgspec

from aliquot.cli.inputs import display_name, read_file
from aliquot.cli.text import print_json, printable
from aliquot.selftest.comparison.file import parse_recording
from aliquot.selftest.comparison.findings import Compared, compare, headlines
from aliquot.selftest.comparison.simulated import record_simulator
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.rows import Checked, NotRecorded
from aliquot.selftest.signals import exit_on_signals
from aliquot.support.errors import InputError, located

_COMPARISON_VERSION = 1


def compare_recording(path: Path, against: Path | None, json: bool) -> None:
    recording = _read(path)
    if against is not None:
        other = _read(against)
        other_name = display_name(against)
    else:
        exit_on_signals()
        click.echo("aliquot: recording the simulator in the same way, which can take two minutes", err=True)
        with located(display_name(path)):
            other = record_simulator(recording)
        other_name = "the simulator"
    compared = compare(recording, other)
    if not json:
        _print(recording, display_name(path), other, other_name, compared)
        return
    report = {
        "version": _COMPARISON_VERSION,
        "devices": recording.header.devices,
        "other_devices": other.header.devices,
        "cut_short": recording.cut_short(),
        **{headline.key: headline.value for headline in headlines(recording)},
        "checks": [row.check for row in recording.all(Checked)],
        "findings": compared,
        "not_recorded": [{"subject": row.subject, "reason": row.reason} for row in recording.all(NotRecorded)],
    }
    print_json(msgspec.to_builtins(report))


def _read(path: Path) -> Recording:
    data = read_file(path)
    with located(display_name(path)):
        recording = parse_recording(data)
        cut = recording.cut_short()
        if not recording.parts:
            raise InputError(f"there is nothing to compare: {cut or 'it has only checks'}. Record it again.")
    if cut is not None:
        warning = f"{display_name(path)} was cut short: {cut}. What it has is compared."
        click.echo(f"aliquot: {printable(warning)}", err=True)
    return recording


def _devices(recording: Recording) -> str:
    return "; ".join(f"{device.model}, driver {device.driver}" for device in recording.header.devices)


def _print(recording: Recording, name: str, other: Recording, other_name: str, compared: list[Compared]) -> None:
    click.echo(printable(f"Recorded in {name}: {_devices(recording)}"))
    click.echo(printable(f"Compared with {other_name}: {_devices(other)}"))
    for headline in headlines(recording):
        if headline.sentence:
            click.echo(f"\n{headline.sentence}")
    failed = [row.check for row in recording.all(Checked) if row.check.status == "fail"]
    differing = [each for each in compared if each.status == "differs"]
    unmatched = [each for each in compared if each.status == "unmatched"]
    sections = {
        "Checks that failed there": [f"{check.name}: {check.detail}" for check in failed],
        "They differ in": [f"{each.subject}: {each.recorded}, but in {other_name} {each.other}" for each in differing],
        f"Only in {name}": [f"{each.subject}: {each.recorded}" for each in unmatched],
        "Not recorded": [f"{row.subject}: {row.reason}" for row in recording.all(NotRecorded)],
    }
    for heading, lines in sections.items():
        if lines:
            click.echo(f"\n{printable(heading)}")
        for line in lines:
            click.echo(f"  {printable(line)}")
    matched = len(compared) - len(unmatched)
    click.echo(f"\nThey agree in {matched - len(differing)} of {matched} findings. --json lists them all.")
