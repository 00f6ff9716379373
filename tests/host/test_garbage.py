"""Whatever another user's home holds, our commands go on, and that user's true slices stay taken."""

import json
import os
import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from aliquot.host.folders.home import Home
from aliquot.host.folders.job_folder import STAGES
from aliquot.host.folders.outcome import Exit, Peak, Stop
from aliquot.host.job import Job
from aliquot.host.owners import RunJobs
from aliquot.model.grant import Slice
from aliquot.model.request import Request

ODD_VALUES = [
    *(None, True, [], {}, [[]], "", "x", "\0", "\x1b[2J", "\ud800", "x" * 300, "template", "soft", "Ascend910B3"),
    *(0, -1, 1, 2, 33, 101, 0.5, 1e-320, 1e11, 1e308, -1e308, 2**31, 10**15 - 1, 2**63, 10**400, [1], ["x"]),
]
FILES = ("submitted.json", "started.json", "outcome", "command", "lock", "spawned", "output", "launch", "shared")
FIRST_ID = 1000


class Stranger:
    """Writes a home as its owner could. This process holds the locks that make its jobs live."""

    def __init__(self, lab):
        self.home = Home(Path(lab.env["ALIQUOT_STATE_DIR"], "user-70000"), os.geteuid())
        self.home.path.mkdir(0o755)
        self.gpus = [device["id"] for device in json.loads(lab.aliquot("devices", "--json")[0])["devices"]]
        self.locks = []
        self.last_id = FIRST_ID

    def add_job(self, stage, started):
        """It is on the last GPU, and the others are left to us."""
        self.last_id += 1
        request = Request("nvidia", memory_mib=1, cores=0)
        fields = {"home": str(self.home.path), "detached": stage == "queued", "time_s": 60, "boot_id": "earlier"}
        job = Job(self.last_id, 0, 0, (), request, frozenset(self.gpus[-1:]), 1.0, **fields)
        draft = self.home.new_draft()
        draft.fill(["train"])
        if stage == "active":
            self.locks.append(draft.take_lock())
        draft.publish(job)
        folder = self.home.find(job.id)
        if started:
            piece = Slice(self.gpus[-1], "nvidia", 1, 1, 0)
            folder.record_start(replace(job, started_at=2.0, started_clock_s=2.0, slices=(piece,)))
        if stage == "ended":
            for line in (Stop("cancelled", "note", 3), Exit(1, 3), Peak(5)):
                folder.note(line)
            folder = folder.move_to("ended")
        self.home.dispatcher_lock.touch()
        return folder


@pytest.fixture
def lab(new_lab):
    return new_lab("2xA100-80GB")


@pytest.fixture
def stranger(lab, monkeypatch):
    # With one account, a home is taken for someone else's if it is in a folder where others could replace it.
    os.chmod(lab.env["ALIQUOT_STATE_DIR"], 0o777)
    monkeypatch.setenv("ALIQUOT_STATE_DIR", lab.env["ALIQUOT_STATE_DIR"])
    stranger = Stranger(lab)
    yield stranger
    for lock in stranger.locks:
        os.close(lock)


def places_in(value, path=()):
    """Give the path to every part of a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places_in(value[key], (*path, key))


def spoiled(text, rng):
    whole = json.loads(text)
    *parents, last = rng.choice(list(places_in(whole)))
    part = whole
    for key in parents:
        part = part[key]
    # Mostly of the right type, or few would get past the decoder.
    is_number = isinstance(part[last], int | float)
    alike = [value for value in ODD_VALUES if isinstance(value, int | float if is_number else type(part[last]))]
    part[last] = rng.choice(alike if rng.random() < 0.8 and part[last] is not None else ODD_VALUES)
    return json.dumps(whole)


def check_commands(lab, stranger):
    table, errors = lab.aliquot("jobs", "--all")
    assert "\x1b" not in table + errors
    listed = json.loads(lab.aliquot("jobs", "--all", "--json")[0], parse_constant=pytest.fail)["jobs"]
    assert len(listed) > 50
    job = lab.start("--memory 1Gi", "echo", "ran", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert job.finish()[0] == "ran\n"
    assert "busy" in lab.start("--no-wait --gpus 2", "true").finish(75)[1]
    assert any(holding.device == stranger.gpus[-1] for holding in RunJobs().report([os.getpid()]).holdings)


def test_entries_and_outcomes_with_odd_values(lab, stranger):
    rng = random.Random(0)
    stranger.add_job("active", started=True)
    for stage, started in (("queued", False), ("active", False), ("active", True), ("ended", True)) * 70:
        folder = stranger.add_job(stage, started)
        if stage == "ended" and rng.random() < 0.5:
            lines = (folder.path / "outcome").read_text().splitlines()
            (folder.path / "outcome").write_text("".join(f"{spoiled(line, rng):511.511}\n" for line in lines))
            continue
        entry = folder.path / ("started.json" if started else "submitted.json")
        text = spoiled(entry.read_text(), rng)
        if (stage, started) != ("active", True) or text.startswith('{"version": 1,'):
            entry.write_text(text)
    for known, unknown in (('"nvidia"', '"acme"'), ('"template":null', '"template":""'), (stranger.gpus[-1], "lost")):
        for started in (False, True):
            for entry in stranger.add_job("active", started).path.glob("*.json"):
                entry.write_text(entry.read_text().replace(known, unknown))
    check_commands(lab, stranger)

    # Only while it runs does a job in a newer format stop us, since we can't tell which slices it has.
    entry = stranger.add_job("active", started=True).path / "started.json"
    entry.write_text('{"version": 2}')
    assert "from a newer Aliquot" in lab.start("", "true").finish(2)[1]


def test_odd_names_and_pipes_links_and_folders_in_the_place_of_files(lab, stranger):
    makers = (
        os.mkfifo,
        os.mkdir,
        lambda path: path.symlink_to(path),
        lambda path: path.symlink_to("/dev/zero"),
        lambda path: path.write_bytes(b"\xff" * 5000),
        lambda path: path.write_text("[" * 5000),
        lambda path: path.write_text("9" * 10),
        lambda path: path.write_text("-1"),
    )
    stranger.add_job("active", started=True)
    for make in makers:
        for stage, started in (("queued", False), ("active", True), ("ended", True)):
            for name in FILES:
                folder = stranger.add_job(stage, started)
                path = folder.counters_file if name == "shared" else folder.path / name
                path.parent.mkdir(exist_ok=True)
                path.unlink(missing_ok=True)
                make(path)
        for stage in STAGES:
            stranger.last_id += 1
            make(stranger.home.path / stage / str(stranger.last_id))
        make(stranger.home.path.with_name(f"user-{stranger.last_id}"))
        odd_home = stranger.home.path.with_name(f"user-{stranger.last_id}-0")
        odd_home.mkdir(0o755)
        for name in (*STAGES, "dispatcher.lock"):
            make(odd_home / name)
    for name in ("007", "9" * 15, "9" * 40, "1", "\udcff"):
        for stage, started in (("queued", False), ("active", True), ("ended", True)):
            folder = stranger.add_job(stage, started)
            folder.path.rename(folder.path.with_name(name))
    check_commands(lab, stranger)
