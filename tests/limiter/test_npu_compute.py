"""That a soft slice's launches are held back, and that models are built undisturbed.

How close the cap is, benchmarks/caps.py measures. A busy machine can only lower a job's share, so a ceiling on
it can't fail by chance.
"""

import re

import pytest

from aliquot.drivers.board import read_metered
from aliquot.support.native import BOARD_FILE, NATIVE_DIR
from tests.helpers import ROOT, eventually
from tests.limiter.deep_libraries import compile_library
from tests.limiter.folders import new_board
from tests.limiter.resizable import ResizableJob
from tests.limiter.vendors import CANN_9_1, CANN_9_2, on

SHARE = """
import struct, time
burn, kernel, stream = burner(), burn_kernel(), new_stream()
EACH_NS = 3_000_000
values = ctypes.create_string_buffer(struct.pack("Q", EACH_NS))
described = struct.pack("QQI12x", ctypes.addressof(values), 0, 8)
def share_of(launch, count):
    began = time.monotonic()
    for _ in range(count):
        ok(launch())
    synchronize()
    return count * EACH_NS / 1e9 / (time.monotonic() - began)
"""
WAYS = """
model = captured(stream, lambda: burn(EACH_NS, stream))
for_offline_models = made(cann.rtStreamCreateWithFlags, 0, 0x10)
ways = {
    "default stream": lambda: burn(EACH_NS),
    "configured": lambda: cann.aclrtLaunchKernelV2(kernel, 1, values, c_size_t(8), None, stream),
    "operator": lambda: cann.rtLaunchKernelByFuncHandleV3(kernel, 1, described, stream, None),
    "model": lambda: cann.aclmdlRIExecuteAsync(model, stream),
    "model that blocks": lambda: cann.aclmdlRIExecute(model, -1),
    "offline model": lambda: cann.rtModelExecuteSync(model, for_offline_models, 0, -1),
}
"""
WAITS = """
import os, time
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # The meter's thread will share this CPU.
kernel, stream, event = burn_kernel(), new_stream(), made(cann.aclrtCreateEventExWithFlag, 8)
status = ctypes.c_int()
def poll(query, handle, finished):
    while query(handle, byref(status)) or status.value != finished:
        pass
waits = {
    "device": cann.aclrtSynchronizeDevice,
    "stream": lambda: cann.aclrtSynchronizeStream(stream),
    "event": lambda: cann.aclrtRecordEvent(event, stream) or cann.aclrtSynchronizeEvent(event),
    "polled stream": lambda: poll(cann.aclrtStreamQuery, stream, 0),
    "polled event": lambda: cann.aclrtRecordEvent(event, stream) or poll(cann.aclrtQueryEventStatus, event, 1),
}
def seconds_for(wait, count, each_ns):
    arguments = kernel, 1, byref(c_uint64(each_ns)), c_size_t(8), stream
    began = time.monotonic()
    for _ in range(count):
        assert not (cann.aclrtLaunchKernel(*arguments) or wait())
    return time.monotonic() - began
"""


def job_with_board(lab, folder):
    """It has no cap, and is metered all the same."""
    new_board(folder / "board")
    return ResizableJob(lab, folder)


def used_ns(job):
    return sum(each.used_ns for each in read_metered([job.folder / BOARD_FILE], job.slices[0].id).values())


def assert_metered(job, process, launch):
    """Whatever is metered is also admitted, and so held back under a cap."""
    before_ns = used_ns(job)
    try:
        eventually(lambda: process(f"share_of(lambda: {launch}, 2)") and used_ns(job) > before_ns + 10_000_000)
    except AssertionError:
        pytest.fail(f"{launch} is not metered")


@pytest.fixture(scope="module")
def fuller_cann(tmp_path_factory):
    """A libascendcl.so that also has the functions of more_of_cann.c."""
    library = tmp_path_factory.mktemp("cann") / "libascendcl.so"
    sources = [ROOT / "native/sim/ascendcl.c", ROOT / "tests/limiter/more_of_cann.c"]
    compile_library(library, *sources, NATIVE_DIR / "libruntime-9.2.so", "-Wl,-soname,libascendcl.so,-Bsymbolic")
    return library


@pytest.fixture
def fuller_job(new_lab, fuller_cann, tmp_path):
    lab = CANN_9_2.lab(new_lab)
    (lab.machine.libraries / fuller_cann.name).unlink()
    (lab.machine.libraries / fuller_cann.name).symlink_to(fuller_cann)
    return job_with_board(lab, tmp_path)


@on(CANN_9_2, slow=[CANN_9_1])
def test_every_kind_of_launch_is_metered(any_lab, tmp_path):
    job = job_with_board(any_lab, tmp_path)
    process = job.process()
    process.run(SHARE + WAYS)
    for way in process("list(ways)"):
        assert_metered(job, process, f"ways[{way!r}]()")


@pytest.mark.simulator_only
@pytest.mark.slow
def test_so_is_every_launch_that_the_simulator_lacks(fuller_job):
    listed = (ROOT / "native/limiter/ascend/rare_launches.h").read_text()
    calls = re.findall(r"LAUNCH_CALL\((\w+),\s*\([^)]*\),\s*\(([^)]*)\)", listed)
    assert len(calls) == listed.count("LAUNCH_CALL(") > 10
    process = fuller_job.process()
    process.run(SHARE)
    process.run("""
class Sizes(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint32) for axis in "xyz"]
c_void_p.in_dll(cann, "burn").value, c_uint64.in_dll(cann, "burn_ns").value = kernel.value, EACH_NS
""")
    spelled = {"stream": "stream", "grid": "Sizes()", "block": "Sizes()"}
    launches = ["cann.rtConfigureCall(1, None, stream) or cann.rtLaunch(kernel)"]
    for name, arguments in calls:
        values = [spelled.get(argument.strip(), "None") for argument in arguments.split(",")]
        launches.append(f"cann.{name}({', '.join(values)})")
    for launch in launches:
        assert_metered(fuller_job, process, launch)


@pytest.mark.simulator_only
@pytest.mark.slow
def test_a_stream_that_builds_or_updates_a_model_gets_no_event_and_is_metered_again_afterwards(fuller_job):
    process = fuller_job.process()
    process.run(SHARE)
    for begin, end in (
        ("rtModelBindStream(None, stream, 0)", "rtModelUnbindStream(None, stream)"),
        ("aclmdlRICaptureTaskUpdateBegin(stream, None)", "aclmdlRICaptureTaskUpdateEnd(stream)"),
    ):
        process(f"[burn(1000, stream) for _ in range(200)], cann.{begin}")
        process(f"[burn(1000, stream) for _ in range(200)], cann.{end}")
        assert_metered(fuller_job, process, "burn(EACH_NS, stream)")


@pytest.mark.simulator_only
@pytest.mark.slow
def test_the_rarer_ways_to_allocate_and_to_ask_for_sizes_follow_the_slice(fuller_job):
    process = fuller_job.process()
    assert process("[fits(made, cann.aclrtMemAllocManaged, size(1000), 1) for _ in range(2)]") == [True, False]
    process("value, sizes = c_uint64(), (c_uint64 * 6)()")
    ask = "cann.aclrtGetDeviceInfo(0, {}, byref(value)) or value.value // MIB"
    assert [process(ask.format(attribute)) for attribute in (301, 302)] == [2048, 65536]
    small_total, small_free, huge_total, huge_free, *_ = process("cann.rtMemGetInfoByType(0, 2, sizes) or list(sizes)")
    assert (small_total + huge_total, small_free + huge_free) == (2048 * 2**20, process("free_mib()") * 2**20)


@pytest.mark.simulator_only
@pytest.mark.slow
def test_memory_stays_charged_while_a_chip_is_open_without_its_task_daemon(fuller_job):
    process = fuller_job.process()
    assert process("fits(made, cann.aclrtMallocAlign32, size(1000), 0)")
    assert process("cann.aclrtSetDeviceWithoutTsdVXX(0), cann.aclrtResetDevice(0)") == [0, 0]
    assert fuller_job.held_mib() >= 1000
    assert process("cann.aclrtResetDeviceWithoutTsdVXX(0)") == 0
    assert fuller_job.held_mib() == 0


@on(CANN_9_2, slow=[CANN_9_1])
def test_capture_is_undisturbed_while_other_work_is_being_metered(any_lab, tmp_path):
    """The captured launches would take ten minutes to pay for."""
    process = ResizableJob(any_lab, tmp_path, cores=50).process()
    process.run("""
import threading, time
burn, busy, capturing = burner(), new_stream(), new_stream()
other = threading.Thread(target=lambda: (start(), [burn(500_000, busy) for _ in range(50)]))
def record():
    other.start()
    for _ in range(300):
        burn(10**9, capturing)
    other.join()
[burn(1000, capturing) for _ in range(100)]
model = captured(capturing, record)
""")
    assert process("burn(1000, capturing), synchronize(), bool(model)") == [None, None, True]
    assert process.errors() == ""


@on(CANN_9_1, slow=[CANN_9_2])
def test_launches_are_held_to_the_cap_and_no_lower(any_lab, tmp_path):
    process = ResizableJob(any_lab, tmp_path, cores=40).process()
    process.run(SHARE)
    process("share_of(lambda: burn(EACH_NS), 20)")
    assert process("share_of(lambda: burn(EACH_NS), 60)") < 0.55
    eventually(lambda: process("share_of(lambda: burn(EACH_NS), 40)") > 0.25)


@on(slow=[CANN_9_2])
def test_a_job_that_waits_for_each_brief_kernel_keeps_to_its_cap(any_lab, tmp_path):
    """The meter's looks take the CPU, and the kernel ends meanwhile."""
    count, each_ns = 5000, 15_000
    new_board(tmp_path / "board")
    job = ResizableJob(any_lab, tmp_path, cores=15)
    process = job.process()
    process.run(WAITS)
    seconds = []
    for wait in process("list(waits)"):
        before_ns = used_ns(job)
        seconds.append(process(f"seconds_for(waits[{wait!r}], {count}, {each_ns})"))
        least_ns = before_ns + 0.85 * count * each_ns
        eventually(lambda least_ns=least_ns: used_ns(job) > least_ns)
    assert len(seconds) * count * each_ns / 1e9 / sum(seconds) < 0.19


@on(CANN_9_2)
def test_a_job_with_no_cap_is_never_held_back(any_lab, tmp_path):
    """A launch that is held back sleeps, which the kernel counts. One that is only preempted doesn't."""
    process = job_with_board(any_lab, tmp_path).process()
    process.run("""
import resource
burn = burner()
def sleeps_in(count):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    for _ in range(count):
        burn(100_000_000)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
""")
    assert process("sleeps_in(20)") < 100  # Waiting for each would take thousands.
