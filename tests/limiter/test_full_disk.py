"""The counters are mapped, so a write to a page that the disk has no room for would be SIGBUS."""

import subprocess
import sys

import pytest

from tests.helpers import needs_user_namespaces
from tests.limiter.folders import job_folder

pytestmark = needs_user_namespaces

NO_FALLOCATE = "#include <errno.h>\nint fallocate() { errno = EOPNOTSUPP; return -1; }"
ON_SMALL_DISK = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m x "$0" && exec "$@"']

# Its first process starts with room or without. The disk is then full, and both go on to write their counters.
PROGRAM = """
import contextlib, ctypes, os, subprocess, sys
folder, has_room = sys.argv[1], sys.argv[2] == "room"
def fill():
    with contextlib.suppress(OSError), open(f"{folder}/filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
if not has_room:
    fill()
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
started = cuda.cuInit(0)
fill()
print(started, started or cuda.cuCtxCreate_v2(ctypes.byref(handle), 0, 0), end=" ", flush=True)
print(started or cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(2**30)), flush=True)
if has_room:
    subprocess.run([*sys.orig_argv[:-1], "full"], check=True)
"""


@pytest.fixture(params=["fallocate", "no fallocate"])
def on_small_disk(request, lab, tmp_path):
    env = job_folder(lab, tmp_path)
    if request.param == "no fallocate":
        library = tmp_path / "no-fallocate.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NO_FALLOCATE, text=True, check=True)
        env["LD_PRELOAD"] += f":{library}"
    counters = tmp_path / "counters"
    command = [*ON_SMALL_DISK, counters, sys.executable, "-Sc", PROGRAM, counters]
    return lambda state: lab.spawn([*command, state], env=env).finish()


def test_a_job_that_starts_on_a_full_disk_is_told_to_free_space(on_small_disk):
    output, errors = on_small_disk("full")
    assert output == "800 800 800\n"
    assert errors.endswith("counters: No space left on device. Free some space on its disk.\n")


def test_a_job_that_has_started_goes_on_and_its_processes_still_share_the_limit(on_small_disk):
    assert on_small_disk("room")[0] == "0 0 0\n0 0 2\n"
