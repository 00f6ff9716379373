"""Jobs that allocate on order, and each place that records their size."""

import json
import sqlite3
from contextlib import closing

from aliquot.drivers import procfs
from aliquot.drivers.limiter import read_limits
from aliquot.model.grant import decode_slices
from tests.helpers import eventually
from tests.lab import ALIQUOT, python

GIB = 1024
# It takes an order from each line: a number of MiB to allocate, or 0 to free everything.
HOLDER = python("""
    import os
    start()
    tell(int(os.environ["ALIQUOT_JOB_ID"]))
    held = []
    for line in sys.stdin:
        if int(line):
            tell(fits(lambda: held.append(allocate(int(line)))))
        else:
            tell([ok(cu.cuMemFree(held.pop())) for _ in list(held)] != [])
""")


def holder(lab, flags, **options):
    job = lab.start(flags, *HOLDER, **options)
    job.id = job.hear()
    if "--memory-ceiling" in flags:  # On a busy machine, a wish could run out of time before the steward has begun.
        steward_of(lab, job.id)
    return job


def gets(job, gib):
    job.stdin.write(f"{int(gib * GIB)}\n")
    job.stdin.flush()
    return job.hear()


def frees(job):
    assert gets(job, 0)


def resize(lab, job_id, flags, status=0, **options):
    """Returns what it prints."""
    return "".join(lab.aliquot("resize", job_id, *flags.split(), status=status, **options))


def in_entry(lab, job_id):
    (piece,) = lab.find(job_id).job.slices
    return piece


def in_limiter(lab, job_id):
    found = lab.find(job_id)
    (piece,) = read_limits(found.folder.counters_file, found.job.slices) or found.job.slices_in_force
    return piece


def in_grant(lab, job_id):
    (piece,) = decode_slices((lab.find(job_id).folder.path / "grant/grant.json").read_text())
    return piece


def in_ledger(lab, job_id):
    """Returns the memory and the cores that ledger.sqlite has, with or without the service."""
    return eventually(lambda: _read_ledger(lab, job_id), ignoring=sqlite3.Error)  # The service takes no lock on it.


def _read_ledger(lab, job_id):
    with closing(sqlite3.connect(f"file:{lab.state}/ledger/ledger.sqlite?mode=ro", uri=True)) as database:
        if (lab.state / "service").exists():
            query = "SELECT json_extract(job, '$.slices') FROM admitted WHERE id = ?"
        else:
            query = "SELECT slices FROM jobs WHERE id = ?"
        ((piece,),) = map(json.loads, database.execute(query, (job_id,)).fetchone())
    return piece["memory_mib"], piece["cores"]


def agreed_size(lab, job_id):
    """Returns the job's memory and cores, or None unless every record has the same."""
    pieces = [read(lab, job_id) for read in (in_entry, in_limiter, in_grant)]
    sizes = {in_ledger(lab, job_id), *((piece.memory_mib, piece.cores) for piece in pieces)}
    return sizes.pop() if len(sizes) == 1 and lab.find(job_id).job.change is None else None


def steward_of(lab, job_id):
    def stewards():
        folder = f"/active/{job_id}\0".encode()
        named = [pid for pid in lab.processes() if procfs.read(pid, "comm") == b"aliquot-steward\n"]
        return [pid for pid in named if folder in procfs.read(pid, "cmdline")]

    return eventually(stewards)[0]


def start_service(lab, settings=""):
    (lab.folder / "service.toml").write_text(settings)
    service = lab.spawn([*ALIQUOT, "service", "serve", "--config", lab.folder / "service.toml"])
    while "serving the ledger" not in (line := service.stderr.readline()):
        assert line
    return service
