"""A simulated machine with three ordinary accounts and a /var/tmp of its own, in the sandbox's mount namespace."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from aliquot.drivers import procfs
from tests.cluster.sandbox import WORK
from tests.helpers import ROOT, eventually
from tests.lab import ALIQUOT, Lab

VAR_TMP = Path("/var/tmp")
GROUPS = {"operators": 4100, "datasets": 4101}


class Account(NamedTuple):
    name: str
    uid: int
    groups: tuple[str, ...] = ()

    @property
    def options(self):
        """For Popen, and so for every method of a Lab."""
        gids = [GROUPS[name] for name in self.groups]
        return {"user": self.uid, "group": self.uid, "extra_groups": gids, "umask": 0o077}


FIRST = Account("first", 4001, ("datasets",))
SECOND = Account("second", 4002)
THIRD = Account("third", 4003, ("operators",))
ACCOUNTS = (FIRST, SECOND, THIRD)
SUPERUSER = Account("root", 0)


def open_python_to_all():
    """Python or the checkout may be under root's home. An overlay opens that to others, in this namespace only."""
    for folder in sorted({parent for path in (ROOT, Path(sys.base_prefix)) for parent in (path, *path.parents)}):
        if not folder.stat().st_mode & 0o001:
            upper, work = Path(tempfile.mkdtemp(dir=WORK)), tempfile.mkdtemp(dir=WORK)
            upper.chmod(0o755)
            options = f"lowerdir={folder},upperdir={upper},workdir={work}"
            subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, folder], check=True)


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Workstation(Lab):
    """As Aliquot finds a machine: ALIQUOT_STATE_DIR is not set, and /var/tmp/aliquot is not there yet."""

    def __init__(self, devices="1xA100-80GB", disk="64m"):
        open_python_to_all()
        self.folder = Path(tempfile.mkdtemp(dir=WORK))
        super().__init__(self.folder, devices)
        del self.env["ALIQUOT_STATE_DIR"]
        self.env["HOME"] = "/"
        self.state = VAR_TMP / "aliquot"
        self.ledger = self.state / "ledger"
        self.scratch = self.folder / "state"  # Everyone can write here, also while /var/tmp is full.
        self.service = None
        self._mounts = ExitStack()
        self._mount(VAR_TMP, "-t", "tmpfs", "-o", f"size={disk},mode=1777", "tmpfs")
        self._add_accounts()

    def _mount(self, point, *arguments):
        subprocess.run(["mount", *arguments, point], check=True)
        self._mounts.callback(subprocess.run, ["umount", "--lazy", point], check=True)

    def _cover(self, path, text):
        stand_in = self.folder / f"{path.name}-{uuid.uuid4()}"
        stand_in.write_text(text)
        stand_in.chmod(0o644)
        self._mount(path, "--bind", stand_in)

    def _add_accounts(self):
        users = ["root:x:0:0::/root:/bin/sh"]
        groups = ["root:x:0:"]
        for name, uid, _ in ACCOUNTS:
            users.append(f"{name}:x:{uid}:{uid}::/:/bin/sh")
            groups.append(f"{name}:x:{uid}:")
        for name, gid in GROUPS.items():
            members = ",".join(account.name for account in ACCOUNTS if name in account.groups)
            groups.append(f"{name}:x:{gid}:{members}")
        self._cover(Path("/etc/passwd"), "\n".join(users) + "\n")
        self._cover(Path("/etc/group"), "\n".join(groups) + "\n")

    # What users do

    def ask(self, account, *arguments, status=0, **options):
        """Returns what `aliquot` prints, on stdout and then on stderr."""
        output = "".join(self.aliquot(*arguments, status=status, **account.options | options))
        assert "Traceback" not in output, output
        return output

    def detach(self, account, sizes, *command, **options):
        """Returns the job's number."""
        return int(self.start(f"--detach {sizes}", *command, **account.options | options).finish()[0])

    def shell(self, account, script, *arguments):
        """Returns whether the script succeeds."""
        process = self.spawn(["sh", "-ec", script, "sh", *arguments], **account.options)
        process.communicate(timeout=120)
        return process.returncode == 0

    def gated(self, gate, *command):
        """A command that first waits until the test opens a gate."""
        return ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done; exec "$@"', self.scratch / gate, *command]

    def open_gate(self, gate):
        (self.scratch / gate).touch()

    def folder_of(self, account, job_id):
        """Returns the job's folder, at whatever stage it is."""
        return eventually(lambda: list(self.home(account).glob(f"*/{job_id}")))[0]

    def wait_for_start(self, account, job_id):
        eventually((self.home(account) / f"active/{job_id}/spawned").exists)

    def listed(self, account=SUPERUSER):
        """Every job by its number, in the listing's order. Root's listing starts no other user's dispatcher."""
        text = self.aliquot("jobs", "--all", "--json", **account.options)[0]
        return {job["id"]: job for job in json.loads(text)["jobs"]}

    def states(self, account=SUPERUSER):
        return {job_id: job["state"] for job_id, job in self.listed(account).items()}

    def history(self):
        """The user of each job in the history."""
        with closing(sqlite3.connect(f"file:{self.ledger}/history.sqlite?mode=ro", uri=True)) as database:
            return [json.loads(text)["user"] for (text,) in database.execute("SELECT job FROM jobs ORDER BY id")]

    def home(self, account):
        candidates = [*VAR_TMP.glob("*user-*"), *self.state.glob("user-*")]
        own = [path for path in candidates if path.lstat().st_uid == account.uid]
        (home,) = [path for path in own if (path / "drafts").exists()]
        return home

    # The service

    @property
    def service_log(self):
        return (self.folder / "service.log").read_text()

    def start_service(self, settings=None):
        """With no settings it has those of its last start."""
        path = self.folder / "service.toml"
        path.touch()
        if settings is not None:
            path.write_text(settings)
        with (self.folder / "service.log").open("a") as log:
            starts = self.service_log.count("serving the ledger")
            self.service = self.spawn([*ALIQUOT, "service", "serve", "--config", path], stdout=log, stderr=log)
        eventually(lambda: self.service.poll() is not None or self.service_log.count("serving the ledger") > starts)
        assert self.service.poll() is None, self.service_log

    def reload_service(self, settings):
        answers = self.service_log.count("he settings ")
        (self.folder / "service.toml").write_text(settings)
        self.service.send_signal(signal.SIGHUP)
        eventually(lambda: self.service_log.count("he settings ") > answers)

    def stop_service(self, number=signal.SIGKILL):
        self.service.send_signal(number)
        return self.service.wait(60)

    # What goes wrong

    def processes(self, account=None):
        """The name of each process that was started on this machine, by its id."""
        mark = f"ALIQUOT_SIM_DIR={self.folder}".encode()
        found = {}
        for pid in procfs.pids():
            is_wanted = account is None or procfs.real_uid(pid) == account.uid
            if is_wanted and mark in procfs.read(pid, "environ").split(b"\0"):
                found[pid] = procfs.read(pid, "comm").decode().strip()
        return found

    def kill(self, account=None, names=None):
        """All are stopped first, so that none sees another end."""
        while pids := [pid for pid, name in self.processes(account).items() if names is None or name in names]:
            send(pids, signal.SIGSTOP)
            send(pids, signal.SIGKILL)
            eventually(lambda: self.processes().keys().isdisjoint(pids))

    @contextmanager
    def paused(self, *accounts, names=None):
        found = [pair for account in accounts for pair in self.processes(account).items()]
        pids = [pid for pid, name in found if names is None or name in names]
        send(pids, signal.SIGSTOP)
        try:
            yield
        finally:
            send(pids, signal.SIGCONT)

    def reboot(self):
        self.kill()
        self._cover(Path("/proc/sys/kernel/random/boot_id"), f"{uuid.uuid4()}\n")

    def fill_disk(self):
        """Returns the file that takes the room."""
        filler = VAR_TMP / "filler"
        with filler.open("ab", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(2**20))
        assert shutil.disk_usage(VAR_TMP).free == 0
        return filler

    def close(self):
        with self._mounts:
            self.kill()
            super().close()
            logs = [*self.folder.glob("service.log"), *VAR_TMP.rglob("dispatcher.log"), *VAR_TMP.rglob("steward.log")]
            for text in (path.read_text() for path in logs if path.is_file()):
                print(text)  # pytest shows it if the test has failed
                assert "Traceback" not in text, text


@pytest.fixture(name="lab")
def workstation(sandboxed):
    with closing(Workstation()) as lab:
        yield lab
