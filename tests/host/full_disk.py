"""Fills the ledger's disk while jobs run and wait. It mounts a tmpfs, so it needs a mount namespace of its own."""

import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.host.detached import QueueLab
from tests.lab import python


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def check(lab):
    filler = lab.state / "filler"
    cuda = lab.start("--memory 30Gi", *python("tell(0); pause(); start(); tell(fits(allocate, 40000)); pause()"))
    cuda.hear()
    printer = lab.gated("--memory 30Gi", then="seq 9000; cat $gate")
    lab.hear(printer)
    waiter = lab.queue("--memory 30Gi")
    queued = lab.detach("--memory 30Gi", "echo", "once")
    unwanted = lab.detach("", "true")
    fill(filler)

    cuda.resume()
    assert cuda.hear() is False
    lab.release(printer)
    lab.hear(printer, "ready\n" + "".join(f"{number}\n" for number in range(1, 9001)))
    for flags in ("", "--detach"):
        output, errors = lab.start(flags, "true").finish(2)
        assert (output, "Free some space" in errors) == ("", True)
    lab.aliquot("cancel", unwanted, printer)
    assert [lab.ending(job) for job in (unwanted, printer)] == [("cancelled", 143)] * 2
    fill(filler)
    table, errors = lab.aliquot("jobs")
    assert ("running" in table, "waiting" in table, "the disk is full" in errors) == (True, True, True)

    filler.unlink()
    assert waiter.finish()[0] == "0\n"
    assert (lab.ending(queued), lab.output(queued)) == (("succeeded", 0), "once\n")
    cuda.finish()


if __name__ == "__main__":
    with closing(QueueLab(Path(sys.argv[1]))) as lab:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=1777", "none", lab.state], check=True)
        check(lab)
