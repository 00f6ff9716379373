"""Resizes job 1 again and again, and kills each try one write or question later than the last."""

import itertools
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

from aliquot.host.ledger import client
from aliquot.host.resizing.command import resize_job
from aliquot.host.resizing.resizer import Resizer
from aliquot.host.results import Results
from aliquot.model.resize import Size
from tests.host.resizing.sizes import agreed_size, in_entry, in_ledger, in_limiter

SIZES = ((2000, 60), (4000, 20))  # Either change raises one figure and lowers the other.


def die_after(calls):
    counter = itertools.count(1)

    def counted(function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            if next(counter) == calls:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    for owner, name in ((os, "ftruncate"), (os, "pwrite"), (Path, "unlink"), (Path, "rename"), (client, "_exchange")):
        setattr(owner, name, counted(getattr(owner, name)))


def resize(size, calls=0):
    """Returns whether it was killed."""
    child = os.fork()
    if child == 0:
        die_after(calls)
        resize_job(1, Size(*size), 60, print)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def main():
    lab = SimpleNamespace(find=Results().find, state=Path(os.environ["ALIQUOT_STATE_DIR"]))
    if len(sys.argv) > 1:  # Leave a reservation behind.
        Resizer.set_limits = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        assert resize(SIZES[1])
        return
    outcomes = set()
    for calls in itertools.count(1):
        old, new = SIZES if calls % 2 else SIZES[::-1]
        assert not resize(old)
        assert agreed_size(lab, 1) == old
        if not resize(new, calls):
            break
        in_force = in_limiter(lab, 1)
        size = (in_force.memory_mib, in_force.cores)
        outcomes.add(("old", "new")[(old, new).index(size)])
        entry = in_entry(lab, 1)
        for memory_mib, cores in (in_ledger(lab, 1), (entry.memory_mib, entry.cores)):
            assert memory_mib >= in_force.memory_mib
            assert cores >= in_force.cores
    assert outcomes == {"old", "new"}
    print(calls)


if __name__ == "__main__":
    main()
