"""What kernels and copies do to the simulated counters, as GPM reports them."""

import json

import pytest

from tests.lab import python

METERS = """
    import time
    from aliquot.drivers.nvidia.gpu_meter import GpuMeter
    NAMES = dict(enumerate("sm occupancy tensor dram fp64 fp32 fp16 pcie_tx pcie_rx nvlink_tx nvlink_rx".split(), 1002))
    def during(work, gpus):
        meters = [GpuMeter(index) for index in range(gpus)]
        [meter.read(NAMES, profiling=True) for meter in meters]
        work(), time.sleep(0.12)  # GPM's shortest interval
        return [{NAMES[id]: x for id, x in meter.read(NAMES, profiling=True).fields.items() if x} for meter in meters]
"""
FULL = {"sm": 1, "occupancy": 1}
KERNELS = [
    # blocks, threads, body, activity
    (66, 32, "ld.param.u64 n, [count]; // fma.rn.f64 a, a, a, a;\n", {"sm": 1 / 2, "occupancy": 1 / 128}),
    (9999, 256, "/* ld.global.u32 a, [b]; */ again: @p fma.rn.f64 a, a, a, a;", FULL | {"fp64": 0.95}),
    (264, 1024, ".reg .f32 a;\n.loc 1 2 3\nmul.f32 a, a, a; st.shared.f32 [s], a;", FULL | {"fp32": 0.475}),
    (132, 128, "fma.rn.f16x2 a, a, a, a;", {"sm": 1, "occupancy": 1 / 16, "fp16": 0.475}),
    (264, 1024, "{ wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {a, b}, {c}; }", FULL | {"tensor": 0.95}),
    (264, 1024, "ld.global.v2.f64 {a, b}, [at]; add.f64 a, a, b;", FULL | {"dram": 0.95, "fp64": 0.95 / 32}),
]


def test_a_kernels_activity_follows_its_shape_and_instructions(new_lab):
    script = f"""
    for gpu, (blocks, threads, body, _) in enumerate({json.dumps(KERNELS)}):
        start(gpu)
        ptx = ".entry burn_tensor(.param .u64 count) {{ %s }} .entry other() {{ fma.rn.f16 a, a, a, a; }}" % body
        kernel = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(ptx.encode() + bytes(1))), b"burn_tensor"))
        stream, values = new_stream(), ((10**12,), (ctypes.c_uint64,))
        launch = lambda: ok(cu.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, values, 0))
        ok(cu.cuGraphLaunch(captured(stream, launch), stream)) if gpu % 2 else launch()
    tell(during(lambda: None, gpu + 1))
    """
    found = new_lab(f"{len(KERNELS)}xH100-80GB").spawn(python(METERS + script)).hear()
    assert found == [pytest.approx(activity, rel=0.01) for *_, activity in KERNELS]


def test_copies_cross_the_link_that_they_would_on_hardware(new_lab):
    script = """
    import pynvml
    there, theirs, here, ours, host = start(1), allocate(4), start(0), allocate(4), bytearray(b"data" * MIB)
    def to_peer():
        ok(cu.cuMemcpyPeer(theirs, there, ours, here, 4 * MIB))
    def fetch():
        ok(cu.cuMemcpyDtoH(back, theirs, 4 * MIB))
    back = bytearray(4 * MIB)
    steps = [
        lambda: ok(cu.cuMemcpyHtoD(ours, host, 4 * MIB)),
        lambda: ok(cu.cuMemcpyDtoD(ours, int(ours) + MIB, MIB)),
        to_peer,
        lambda: (ok(cu.cuCtxEnablePeerAccess(there, 0)), to_peer()),
        fetch,
    ]
    tell([[" ".join(gpu) for gpu in during(step, 2)] for step in steps])
    sent, received = pynvml.nvmlDeviceGetFieldValues(pynvml.nvmlDeviceGetHandleByIndex(0), [(138, -1), (139, -1)])
    tell([sent.value.ullVal, received.value.ullVal, back == host, int(cu.cuCtxEnablePeerAccess(there, 0)[0])])
    """
    job = new_lab("2xH100-80GB").spawn(python(METERS + script))
    assert job.hear() == [
        ["dram pcie_rx", ""],
        ["dram", ""],
        ["dram pcie_tx", "dram pcie_rx"],
        ["dram nvlink_tx", "dram nvlink_rx"],
        ["", "dram pcie_tx"],
    ]
    assert job.hear() == [4096, 0, True, 704]
