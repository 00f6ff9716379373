"""Which programs the Ascend hooks reach, and that they do the others no harm."""

import json
import sys

import pytest

from aliquot.support.native import GRANT_FILE, LIMITER, NATIVE_DIR
from tests.limiter.deep_libraries import compile_library
from tests.limiter.resizable import ResizableJob
from tests.limiter.vendors import CANN_9_1, CANN_9_2, on

pytestmark = pytest.mark.simulator_only

# Prints the statuses of setting the device and of an allocation of 3 GiB, and the chip's MiB.
PROBE = """
import ctypes as c, json
cann, address, free, total = c.CDLL("libascendcl.so"), c.c_void_p(), c.c_size_t(), c.c_size_t()
statuses = [cann.aclrtSetDevice(0), cann.aclrtMalloc(c.byref(address), c.c_size_t(3 << 30), 0)]
cann.aclrtGetMemInfo(1, c.byref(free), c.byref(total))
print(json.dumps([*statuses, total.value >> 20]))
"""
LINKED = """
#include <stddef.h>
int aclrtSetDevice(int), aclrtMalloc(void **, size_t, int), rtMalloc(void **, size_t, unsigned, short);
int through_acl(void) { void *address; return aclrtSetDevice(0) ?: aclrtMalloc(&address, 3ul << 30, 0); }
int through_rt(void) { void *address; return rtMalloc(&address, 3ul << 30, 0, 0); }
"""


def run(lab, script, env):
    output, errors = lab.spawn([sys.executable, "-Sc", script], env=env).finish()
    return json.loads(output), errors


@on(CANN_9_2, slow=[CANN_9_1])
def test_every_route_to_the_runtime_is_limited(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path / "job")
    library = tmp_path / "linked.so"
    compile_library(library, f"-L{any_lab.machine.libraries}", "-lascendcl", "-lruntime", source=LINKED)
    for mode in ("os.RTLD_LAZY", "os.RTLD_NOW | os.RTLD_DEEPBIND"):
        script = f"""
import ctypes as c, json, os
linked = c.CDLL("{library}", {mode})
statuses = [linked.through_acl(), linked.through_rt()]
for scope in (None, "libascendcl.so"):
    statuses.append(c.CDLL(scope).aclrtMalloc(c.byref(c.c_void_p()), c.c_size_t(3 << 30), 0))
print(json.dumps(statuses))
"""
        assert run(any_lab, script, job.env)[0] == [207001] * 4, mode


@on(CANN_9_1)
def test_a_probe_finds_only_what_the_runtime_has(any_lab, tmp_path):
    """When LD_PRELOAD is set, torch_npu looks among all libraries first, and takes a find for a feature."""
    script = """
import ctypes as c, json
names = ["aclrtMalloc", "rtMalloc", "aclrtLaunchSIMTKernelWithHostArgs", "rtFusionLaunch"]
before = [hasattr(c.CDLL(None), name) for name in names]
untouched = "libruntime" not in open("/proc/self/maps").read()
cann = c.CDLL("libascendcl.so", c.RTLD_GLOBAL)
print(json.dumps([before, untouched, *([hasattr(scope, name) for name in names] for scope in (c.CDLL(None), cann))]))
"""
    once_loaded = [True, True, False, False]
    assert run(any_lab, script, ResizableJob(any_lab, tmp_path).env) == ([[False] * 4, True, *[once_loaded] * 2], "")


@pytest.mark.parametrize("mode", ["c.RTLD_GLOBAL", "c.RTLD_LOCAL"])
def test_another_librarys_function_of_the_same_name_is_called_as_without_it(lab, tmp_path, mode):
    parameters = "long a, long b, long c, long d, long e, long f, long g, long h, long i, double x, double y"
    own = f"double rtMalloc({parameters}) {{ return a + 2*b + 3*c + 4*d + 5*e + 6*f + 7*g + 8*h + 9*i + x / y; }}"
    caller = (
        f"double rtMalloc({parameters}); long call(void) {{ return rtMalloc(1L << 40, 1, 1, 1, 1, 1, 1, 1, 1, 9, 3); }}"
    )
    compile_library(tmp_path / "libruntime.so", "-Wl,-soname,libruntime.so", source=own)
    compile_library(tmp_path / "caller.so", tmp_path / "libruntime.so", f"-Wl,-rpath,{tmp_path}", source=caller)
    script = f"""
import ctypes as c
call = c.CDLL("{tmp_path}/caller.so", {mode}).call
call.restype = c.c_long
print([call(), call()])
"""
    assert run(lab, script, {"LD_PRELOAD": str(NATIVE_DIR / LIMITER)}) == ([2**40 + 47] * 2, "")


GPU = {"id": "GPU-" + "0" * 36, "kind": "nvidia", "index": 0, "memory_mib": 2048, "cores": 30}


@on(CANN_9_1)
def test_a_grant_limits_a_soft_slice_leaves_other_chips_alone_or_stops_the_runtime(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    grant = json.loads((tmp_path / GRANT_FILE).read_text())
    (soft,) = grant["devices"]

    def outcome(text):
        (tmp_path / GRANT_FILE).write_text(text)
        return run(any_lab, PROBE, job.env)

    def outcome_with(*devices):
        return outcome(json.dumps(grant | {"devices": devices}))

    assert outcome_with(soft)[0] == [0, 207001, 2048]
    unlimited = run(any_lab, PROBE, {})
    assert unlimited[0][:2] == [0, 0]
    for devices in ([soft | {"mode": "fraction"}], [soft | {"mode": "template"}, GPU], [GPU]):
        assert outcome_with(*devices) == unlimited

    nameless = {key: value for key, value in soft.items() if key != "index"}
    for (statuses, errors), reason in (
        (outcome(json.dumps(grant)[:-1]), "it is malformed"),
        (outcome_with(nameless), "it is malformed"),
        (outcome_with(soft | {"mode": "softer"}), "an NPU's mode is unknown"),
        (outcome_with(soft, GPU), "both a GPU and a soft slice"),
    ):
        assert statuses == [207006, 107002, 0]
        assert errors.startswith("aliquot: Ascend's runtime is stopped")
        assert reason in errors


@on(slow=[CANN_9_2])
def test_counters_that_cannot_be_written_stop_the_runtime(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    job.counters.unlink()
    job.counters.parent.rmdir()
    statuses, errors = run(any_lab, PROBE, job.env)
    assert statuses == [207006, 107002, 0]
    assert f"{job.counters.parent}: No such file" in errors
