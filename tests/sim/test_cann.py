"""The simulated runtime of Ascend does what Huawei's source does, and DCMI shows what it is used for."""

import json
import re
import subprocess

import pytest

from aliquot.support.native import NATIVE_DIR
from tests.cann import MIB, python
from tests.helpers import ROOT, eventually

BAD_ARGUMENT, BAD_DEVICE, NO_CONTEXT, OUT_OF_MEMORY, NO_DEVICE = 107000, 107001, 107002, 207001, 207004
RUNTIMES_OWN = 112 * MIB

WATCHER = """
    from aliquot.drivers.ascend.dcmi import Dcmi
    dcmi = Dcmi()
    (chip,) = dcmi.addresses()
    while True:
        tell([list(dcmi.memory_by_process(chip).items()), dcmi.busy_ratio(chip)])
        pause()
"""

# A preloaded library that names each of these calls as it passes it on.
SPY = """
#include <dlfcn.h>
#include <stdio.h>
#define SPY(name) int name(long a, long b, long c, long d, long e) { \\
    int (*real)(long, long, long, long, long) = dlsym(dlopen("libruntime.so", RTLD_NOW), #name); \\
    fputs(#name " ", stderr); \\
    return real(a, b, c, d, e); }
SPY(rtMalloc) SPY(rtsMalloc) SPY(rtMemAlloc)
"""


@pytest.fixture
def lab(new_lab):
    return new_lab("Ascend910B3")


def told(lab, script, **options):
    return json.loads(lab.spawn(python(script), **options).finish()[0])


@pytest.mark.parametrize("release", ["9.1", "9.2"])
def test_every_listed_call_is_served(release):
    for library, header in (("libruntime", "ascend_calls.h"), ("libascendcl", "acl_calls.h")):
        listed = set(re.findall(r"(?m)^(?:LAUNCH_)?CALL\(\s*(\w+)", (ROOT / "native/include" / header).read_text()))
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", NATIVE_DIR / f"{library}-{release}.so"])
        assert len(listed) > 50
        assert listed - set(symbols.decode().split()) == set()


def test_a_preloaded_library_sees_ascendcls_calls_to_the_runtime_only_before_9_2(lab, tmp_path):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "spy.so", "-ldl"], input=SPY.encode(), check=True
    )
    script = 'ok("aclrtSetDevice", 0); new("aclrtMalloc", 1, 0); new("aclrtMallocWithCfg", 1, 0, None)'
    for release, seen in (("9.1", ["rtMalloc", "rtsMalloc", "rtMemAlloc"]), ("9.2", [])):
        lab.machine.install_cann(release)
        _, said = lab.spawn(python(script), env={"LD_PRELOAD": str(tmp_path / "spy.so")}).finish()
        assert said.split() == seen


def test_the_variable_lists_logic_ids_that_ascend_and_ends_at_a_bad_one(new_lab):
    lab = new_lab("4xAscend910B3")  # The logic ids 0 to 3 have the physical ids 1, 0, 3 and 2.
    script = """
    count = c_int()
    status = call("rtGetDeviceCount", byref(count))
    tell(status or [new("rtGetDevicePhyIdByIndex", number, at=1) for number in range(count.value)])
    """
    assert told(lab, script) == [1, 0, 3, 2]
    expected = {"1,2": [0, 3], "0,x,2": [1], "2,4,3": [3], "2,1": NO_DEVICE, "1,1": NO_DEVICE, "": NO_DEVICE}
    assert {text: told(lab, script, env={"ASCEND_RT_VISIBLE_DEVICES": text}) for text in expected} == expected


def test_a_thread_has_no_device_until_it_sets_one_and_the_last_reset_frees_everything(lab):
    script = """
    import concurrent.futures
    allocate = lambda: call("rtMalloc", byref(c_void_p()), 64 * MIB, 0, 0)
    found = [allocate(), call("rtSetDevice", 1), call("rtSetDevice", 0), call("rtSetDevice", 0), allocate()]
    found.append(concurrent.futures.ThreadPoolExecutor().submit(allocate).result())
    ok("rtDeviceReset", 0)
    found.append(used_bytes())
    ok("rtDeviceReset", 0)
    found.append(allocate())
    ok("rtSetDevice", 0)
    tell([*found, used_bytes()])
    """
    held = RUNTIMES_OWN + 64 * MIB
    assert told(lab, script) == [NO_CONTEXT, BAD_DEVICE, 0, 0, 0, NO_CONTEXT, held, NO_CONTEXT, RUNTIMES_OWN]


def test_each_allocator_takes_whole_pages_and_gives_them_back(lab):
    script = """
    ok("aclrtSetDevice", 0)
    def cost(free, *allocation):
        before = used_bytes()
        block = new(*allocation)
        taken = used_bytes() - before
        ok(free, block)
        assert used_bytes() == before
        return taken
    tell([
        cost("aclrtFree", "aclrtMalloc", 2 * MIB, 0),
        cost("aclrtFree", "aclrtMallocAlign32", 2 * MIB, 0),
        cost("aclrtFree", "aclrtMalloc", 100, 0),
        cost("aclrtFree", "aclrtMalloc", 100, 1),  # only huge pages
        cost("aclrtFree", "aclrtMalloc", 1024 * MIB, 6),  # only pages of 1 GiB, and no padding
        cost("rtsFree", "rtsMalloc", 3 * MIB, 2, 0, None),  # only small pages
        cost("rtDvppFree", "rtDvppMalloc", 3 * MIB, 0),
        cost("rtMemFreeManaged", "rtMemAllocManaged", 1, 1, 0),
        cost("aclrtFreeHost", "aclrtMallocHost", 8 * MIB),
        call("aclrtMalloc", byref(c_void_p()), 0, 0),
        call("aclrtMalloc", byref(c_void_p()), 2**36, 0),
        call("rtMalloc", byref(c_void_p()), 2**64 - 1, 0, 0),
        call("rtFree", new("rtMalloc", 64, 0, 0) + 32),
    ])
    """
    sizes = [4 * MIB, 2 * MIB, 4096, 2 * MIB, 1024 * MIB, 3 * MIB, 4 * MIB, 2 * MIB, 0]
    assert told(lab, script) == [*sizes, 100000, OUT_OF_MEMORY, OUT_OF_MEMORY, BAD_ARGUMENT]


def test_mapped_memory_outlives_its_handle_and_a_pool_keeps_what_is_freed_until_a_wait(lab):
    script = f"""
    ok("aclrtSetDevice", 0)
    seen = []
    note = lambda: seen.append((used_bytes() - {RUNTIMES_OWN}) // MIB)
    handle = new("aclrtMallocPhysical", 6 * MIB, struct.pack("8xIII12x", 4, 0, 1), 0)
    address = new("aclrtReserveMemAddress", 6 * MIB, 0, None, 0)
    ok("aclrtMapMem", address, 6 * MIB, 0, handle, 0)
    ok("aclrtFreePhysical", handle); note()
    ok("aclrtUnmapMem", address); note()
    pool, stream = new("aclrtMemPoolCreate", struct.pack("8xIIQ32x", 0, 1, 8 * MIB)), new("aclrtCreateStream")
    block = new("aclrtMemPoolMallocAsync", 5 * MIB, pool, stream); note()
    seen.append(call("aclrtMemPoolMallocAsync", byref(c_void_p()), 3 * MIB, pool, stream))
    ok("aclrtMemPoolFreeAsync", block, stream); note()
    ok("aclrtSynchronizeStream", stream); note()
    tell(seen)
    """
    assert told(lab, script) == [6, 0, 6, OUT_OF_MEMORY, 6, 0]


def test_every_way_to_launch_runs_the_kernel_and_events_time_it(lab):
    script = """
    ok("rtSetDevice", 0)
    stream, function = new("rtStreamCreate", 0), kernel(b"burn")
    ns = ctypes.create_string_buffer(struct.pack("Q", 10**7))
    image = ctypes.create_string_buffer(b"idle\\0burn_7")
    binary = new("rtDevBinaryRegister", struct.pack("IIPQ", 0x43554245, 0, ctypes.addressof(image), len(image)), at=1)
    ok("rtFunctionRegister", binary, 1234, b"stub", b"burn_7", 0)
    described = struct.pack("PPI20x", ctypes.addressof(ns), 0, 8)
    for_cpus = struct.pack("PPPI20x", ctypes.addressof(ns), 0, 0, 8)
    appended = new("aclrtKernelArgsInit", function, at=1)
    new("aclrtKernelArgsAppend", appended, ns, 8, at=3)
    launches = [
        ("rtKernelLaunch", 1234, 1, ns, 8, None, stream),
        ("rtKernelLaunchWithFlagV2", 1234, 1, described, None, stream, 0, None),
        ("rtKernelLaunchWithHandleV2", binary, 7, 1, described, None, stream, None),
        ("rtAicpuKernelLaunchExWithArgs", 0, b"burn", 1, for_cpus, None, stream, 0),
        ("aclrtLaunchKernelV2", function, 1, ns, 8, None, stream),
        ("aclrtLaunchKernelWithConfig", function, 1, stream, None, appended, None),
        ("aclrtLaunchKernelWithHostArgs", function, 1, stream, None, ns, 8, None, 0),
        ("aclrtLaunchKernelWithArgsArray", function, 1, stream, None, struct.pack("P", ctypes.addressof(ns))),
    ]
    # The stream is held until all is queued, so that no pause of this process is between the events.
    gate = c_uint64()
    ok("rtsValueWait", byref(gate), 1, 0, stream)
    events = [new("aclrtCreateEvent") for _ in range(len(launches) + 1)]
    ok("aclrtRecordEvent", events[0], stream)
    for launch, event in zip(launches, events[1:]):
        ok(*launch)
        ok("aclrtRecordEvent", event, stream)
    ms = c_float()
    early = [call("rtStreamQuery", stream), call("rtEventQuery", events[1])]
    early += [call("aclrtEventElapsedTime", byref(ms), *events[:2]), call("rtStreamSynchronizeWithTimeout", stream, 1)]
    gate.value = 1
    ok("aclrtSynchronizeStream", stream)
    times = [ok("aclrtEventElapsedTime", byref(ms), *pair) or round(ms.value) for pair in zip(events, events[1:])]
    tell([early, times])
    """
    assert told(lab, script) == [[507004, 507006, 107006, 507046], [10] * 8]


def test_captured_work_runs_only_when_its_model_does(lab):
    script = """
    ok("aclrtSetDevice", 0)
    stream, burn, block = new("aclrtCreateStream"), burner(), new("aclrtMalloc", 8, 0)
    status = lambda: new("aclmdlRICaptureGetInfo", stream, None, at=1)
    ok("aclmdlRICaptureBegin", stream, 0)
    burn(10**12, stream)
    found = [status(), call("aclrtSynchronizeStream", stream)]
    found.append(call("aclrtRecordEvent", new("aclrtCreateEvent"), stream))
    model = new("aclmdlRICaptureEnd", stream, at=1)
    found += [status(), call("rtStreamQuery", stream)]
    ok("aclmdlRIExecuteAsync", model, stream)
    found.append(call("rtStreamQuery", stream))
    ok("aclmdlRICaptureBegin", stream, 0)
    tell([*found, call("aclrtMemset", block, 8, 0, 8), status(), call("aclmdlRICaptureEnd", stream, byref(c_void_p()))])
    """
    assert told(lab, script) == [1, 107027, 207000, 0, 0, 507004, 107030, 2, 507903]


def test_processes_share_a_chips_memory_and_time_and_dcmi_shows_both_until_they_end(lab):
    hog = lab.spawn(
        python('ok("aclrtSetDevice", 0); new("rtMalloc", 40 << 30, 0, 0); burner()(10**12); tell(0); pause()')
    )
    hog.hear()
    script = """
    ok("aclrtSetDevice", 0)
    start, end, ms = new("aclrtCreateEvent"), new("aclrtCreateEvent"), c_float()
    ok("aclrtRecordEvent", start, None); burner()(10**8); ok("aclrtRecordEvent", end, None)
    ok("aclrtSynchronizeDevice")
    ok("aclrtEventElapsedTime", byref(ms), start, end)
    tell([call("rtMalloc", byref(c_void_p()), 40 << 30, 0, 0), ms.value])
    """
    status, ms = told(lab, script)
    assert status == OUT_OF_MEMORY
    assert ms > 190  # Half of the turns were the hog's.

    watcher = lab.spawn(python(WATCHER))

    def look():
        watcher.resume()
        return watcher.hear()

    eventually(lambda: look() == [[[hog.pid, (40 << 30) + RUNTIMES_OWN]], 1])
    hog.kill()
    eventually(lambda: look() == [[], 0])
    assert told(lab, script)[0] == 0
