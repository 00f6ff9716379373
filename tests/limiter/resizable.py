"""A job that a test resizes through its counters, as the ledger and the agent do, and whose processes it steers."""

import json
import sys

import pytest
from msgspec.structs import replace

from aliquot.drivers.limiter import make_resizable, read_counters, read_wishes, set_limits
from aliquot.model.grant import encode_slices
from aliquot.model.resize import ResizeRefusedError, with_limits
from aliquot.support.native import COUNTERS_FILE, COUNTERS_LOCKS_FILE, GRANT_FILE, LIMITER, NATIVE_DIR
from tests.helpers import eventually
from tests.limiter.vendors import NVIDIA, slices_of

_OBEYING = """
import sys
for line in sys.stdin:
    try:
        code = compile(line, "order", "eval")
    except SyntaxError:
        code = compile(json.loads(line[4:]) if line.startswith("run ") else line, "order", "exec")
    print(json.dumps(eval(code), default=str), flush=True)
"""
OBEY = NVIDIA.preamble + "from tests.limiter import driver_memory" + _OBEYING


def refusal(action, *arguments, **options):
    with pytest.raises(ResizeRefusedError) as caught:
        action(*arguments, **options)
    return caught.value.refusal


class Puppet:
    """A process that runs each line of Python that it is sent."""

    def __init__(self, process):
        self.process = process

    def begin(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def result(self):
        return self.process.hear()

    def __call__(self, line):
        self.begin(line)
        return self.result()

    def run(self, script):
        self("run " + json.dumps(script))

    def errors(self):
        """Ends it."""
        return self.process.finish()[1]


class ResizableJob:
    def __init__(self, lab, folder, memory_mib=2048, cores=0, *, ceiling_mib=0, has_locks=False, limiter=None):
        """It has a slice of each of the lab's devices. With `has_locks` it is laid out as by `aliquot run`."""
        self.lab, self.folder = lab, folder
        self.slices = slices_of(lab, memory_mib, cores, ceiling_mib=ceiling_mib)
        uuids = [piece.id for piece in self.slices]
        for name in ("grant", "counters"):
            (folder / name).mkdir(parents=True)
        self.write_grant()
        self.counters = folder / COUNTERS_FILE
        self.counters.touch()
        make_resizable(self.counters)
        self.locks = folder / COUNTERS_LOCKS_FILE if has_locks else None
        if self.locks:
            self.locks.touch()
        self.use_limiter(limiter or NATIVE_DIR / LIMITER)
        self.env = {"LD_PRELOAD": str(folder / LIMITER), "CUDA_VISIBLE_DEVICES": ",".join(uuids)}

    def use_limiter(self, library):
        (self.folder / LIMITER).unlink(missing_ok=True)
        (self.folder / LIMITER).symlink_to(library)

    def write_grant(self):
        (self.folder / GRANT_FILE).write_text(encode_slices(self.slices, "hard"))

    def process(self, first_line="start()"):
        script = self.lab.vendor.preamble + _OBEYING if self.lab.is_ascend else OBEY
        puppet = Puppet(self.lab.spawn([sys.executable, "-c", script], env=self.env))
        puppet(first_line)
        return puppet

    def sized(self, **sizes):
        return tuple(replace(piece, **sizes) for piece in self.slices)

    def set(self, slices, yielding=False):
        self.slices = set_limits(self.counters, self.locks, self.slices, slices, yielding=yielding)
        return self.slices

    def resize(self, **sizes):
        return self.set(self.sized(**sizes))

    def lend(self, limits_mib):
        return self.set(with_limits(self.slices, limits_mib))

    def take_back(self):
        return self.set(with_limits(self.slices, [0] * len(self.slices)), yielding=True)

    def wishes(self):
        return read_wishes(self.counters, self.slices)

    def await_wishes(self, count=1):
        eventually(lambda: len(self.wishes().waiting) == count)
        return self.wishes()

    def held_mib(self):
        return self.wishes().held_mib[0]

    def refusals(self):
        return sum(read_counters(self.counters).refusals)
