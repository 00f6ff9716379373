"""What is particular to the memory of a soft slice. test_memory.py has what it shares with a GPU's."""

import json
import random

from aliquot.drivers.limiter import read_counters
from tests.limiter.resizable import ResizableJob
from tests.limiter.vendors import CANN_9_1, CANN_9_2, on

PROCESS_MIB = 112  # what the simulated runtime takes for itself
CHIPS_OWN_FIGURE = """
def really_free():
    free, total = c_size_t(), c_size_t()
    ok(cann.aclrtGetMemInfoImpl(HBM, byref(free), byref(total)))
    return free.value
"""


@on(CANN_9_2)
def test_the_charge_is_what_the_chip_holds_for_any_size_and_kind_of_page(any_lab, tmp_path):
    """The runtime is asked by a name that has no hook, and the charge is read before DCMI can correct it."""
    job = ResizableJob(any_lab, tmp_path, 20000)
    process = job.process()
    process.run(CHIPS_OWN_FIGURE)
    rng = random.Random(3)
    for _ in range(100):
        function = rng.choice(["aclrtMalloc", "aclrtMallocAlign32", "aclrtMallocWithCfg"])
        count = rng.choice([rng.randrange(1, 5000), 2**20, 2**21, rng.randrange(1, 2**24)])
        call = f"made(cann.{function}, c_size_t({count}), {rng.randrange(7)}, None)"
        process(f"before = really_free(); address = {call}")
        taken_bytes = process("before - really_free()")
        assert read_counters(job.counters).used_bytes[0] == PROCESS_MIB * 2**20 + taken_bytes, call
        process("ok(cann.aclrtFree(address))")
    assert job.held_mib() == PROCESS_MIB


@on(CANN_9_2, slow=[CANN_9_1])
def test_memory_goes_back_only_with_the_chips_last_context(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    process = job.process()
    process("start(), allocate(500), allocators.virtual(100), allocators.pooled(100)")
    process("own = made(cann.aclrtCreateContext, 0)")
    for ending in ("cann.aclrtResetDevice(0)", "cann.rtDeviceReset(0)"):
        assert process(ending) == 0
        assert job.held_mib() == PROCESS_MIB + 700
    assert process("cann.aclrtDestroyContext(own)") == 0
    assert job.held_mib() == 0
    process("start(), start(), allocate(500), burner()(20_000_000)")
    assert (process("cann.aclrtResetDeviceForce(0)"), job.held_mib()) == (0, 0)
    assert process("start() and free_mib()") == 2048 - PROCESS_MIB


@on(slow=[CANN_9_1])
def test_host_memory_and_failed_calls_are_not_charged(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    process = job.process("0")
    assert process("cann.aclrtMalloc(byref(c_void_p()), size(1), 0)") == 107002  # The thread has no device.
    process("start(), made(cann.aclrtMallocHost, size(3000)), allocators.physical(3000, side=ON_HOST)")
    assert 0 not in process("[cann.aclrtMalloc(None, size(100), 0), cann.aclrtFree(c_void_p(4096))]")
    assert (job.held_mib(), process.errors()) == (PROCESS_MIB, "")


@on(slow=[CANN_9_2])
def test_what_is_taken_unseen_is_charged_afterwards_and_told(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    process = job.process()
    process("unseen = made(cann.aclrtMallocAlign32Impl, size(3000), 0)")
    assert process("free_mib(), fits(allocate, 2)") == [0, False]
    assert job.held_mib() == PROCESS_MIB + 3000
    assert process("cann.aclrtFreeImpl(unseen), free_mib()") == [0, 2048 - PROCESS_MIB]
    assert "the runtime has taken 3000 MiB more. Raise the container's NPU memory limit." in process.errors()


@on(slow=[CANN_9_1])
def test_without_dcmi_only_the_runtimes_own_memory_goes_uncounted(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    (any_lab.machine.libraries / "libdcmi.so").unlink()
    assert job.process()("free_mib(), fits(allocate, 2048), fits(allocate, 2)") == [2048, True, False]


@on(CANN_9_2, slow=[CANN_9_1])
def test_a_chip_outside_the_grant_is_refused(new_lab, vendor):
    script = """
        import os, struct
        own = int(os.environ["ASCEND_RT_VISIBLE_DEVICES"])
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0,1"
        other, out = 1 - own, byref(c_void_p())
        start(own)
        attribute = ctypes.create_string_buffer(struct.pack("IIxxxx", 2, other))
        config = struct.pack("QQ", ctypes.addressof(attribute), 1)
        def status(action, *arguments):
            try:
                action(*arguments)
            except NpuError as error:
                return error.args[0]
        tell([
            cann.aclrtSetDevice(other), cann.rtSetDevice(other), cann.aclrtCreateContext(out, other),
            cann.aclrtMallocWithCfg(out, size(2), 0, config),
            status(allocators.physical, 2, other), status(allocators.new_pool, other),
            cann.aclrtSetDevice(2), total_mib(),
        ])
    """
    output, errors = vendor.lab(new_lab, 2).start("--memory 2Gi", *vendor.python(script)).finish()
    assert json.loads(output) == [207006] * 6 + [107001, 2048]
    assert errors.count("is not in this job's grant") == 1
