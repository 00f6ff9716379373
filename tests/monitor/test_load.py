import ctypes
import json
import re
import signal
import struct
import subprocess
import sys
from importlib.metadata import files

import pytest

from aliquot.drivers.nvidia import cuda
from aliquot.monitor.load import ptx
from aliquot.monitor.load.catalog import CYCLE, choose
from aliquot.monitor.load.runner import Course
from tests.helpers import aliquot
from tests.lab import ALIQUOT, ON_HARDWARE
from tests.terminal import Terminal

simulator_only = pytest.mark.simulator_only

# Prints the first GPU's profiling fields over each load.
MEASURE = """
import json, sys
from aliquot.drivers.nvidia import cuda
from aliquot.drivers.nvidia.gpu_meter import GpuMeter, count_gpus
from aliquot.monitor.load.catalog import choose
from aliquot.monitor.load.runner import Course, Runner

gpus = cuda.devices()[:2]
read = lambda meter: meter.read(range(1001, 1013), profiling=True)
meter = next(meter for meter in map(GpuMeter, range(count_gpus())) if read(meter).uuid == gpus[0].uuid)
runner, seen = Runner(gpus, Course(float(sys.argv[1]), float(sys.argv[2]), False)), {}
for load in choose(sys.argv[3:]):
    read(meter)
    if not runner.run(load, lambda _: None)[0].skipped:
        seen[load.name] = list(read(meter).fields.items())
print(json.dumps(seen))
"""
NAMES = {1001: "engine"} | {load.field: load.name for load in CYCLE}
UNITS = ["tensor", "memory", "fp64", "fp32", "fp16"]
LINKS = ["pcie-tx", "pcie-rx", "nvlink-tx", "nvlink-rx"]
IDLE_TRAFFIC = 1e8 if ON_HARDWARE else 0  # bytes a second


def measure(new_lab, level, *loads):
    job = new_lab("2xH100-80GB").spawn([sys.executable, "-c", MEASURE, 3 if ON_HARDWARE else 0.4, level, *loads])
    seen = {load: {NAMES[id]: value for id, value in fields} for load, fields in json.loads(job.finish()[0]).items()}
    if ON_HARDWARE and isinstance(seen["sm"]["sm"], str):
        pytest.skip(f"NVML gives no profiling fields on this GPU: {seen['sm']['sm']}")
    return seen


def test_each_load_moves_its_own_metric_and_no_other(new_lab):
    seen = measure(new_lab, 1)
    assert set(seen) >= {load.name for load in CYCLE if not (ON_HARDWARE and load.paired)}
    for load, metrics in seen.items():
        # A busy host leaves the simulated GPU idle, so units are judged against the time that kernels ran, if any did.
        busy = metrics["engine"] if metrics["engine"] and not ON_HARDWARE else 1
        moved = {unit for unit in UNITS if metrics[unit] > 0.15 * busy}
        # A GPU with no NVLink has no figure for it.
        traffic = {link: metrics[link] for link in LINKS if not isinstance(metrics[link], str)}
        moved |= {link for link, rate in traffic.items() if rate > max(IDLE_TRAFFIC, max(traffic.values()) / 3)}
        if ON_HARDWARE and load == "fp16":
            moved.discard("tensor")  # A100 and H100 run half of it there.
        assert moved == {load} - {"sm", "occupancy"}, (load, metrics)
    assert seen["sm"]["sm"] / seen["sm"]["engine"] > 0.2 > 0.05 > seen["sm"]["occupancy"] / seen["sm"]["engine"]
    assert seen["occupancy"]["occupancy"] / seen["occupancy"]["engine"] > 0.2


def test_a_level_is_a_share_of_the_sms_the_warps_or_the_time(new_lab):
    seen = measure(new_lab, 0.25, "sm", "occupancy", "engine", "fp32")
    for load in ("sm", "occupancy"):
        assert seen[load][load] / seen[load]["engine"] == pytest.approx(0.25, abs=0.05)
    for load in ("engine", "fp32"):
        assert (0.05 if ON_HARDWARE else 0) < seen[load]["engine"] < 0.35


def test_a_ramp_rises_evenly_to_its_level():
    levels = [Course(100, 0.8, ramp=True).level_at(second) for second in (0, 25, 50, 100, 101)]
    assert levels == pytest.approx([0, 0.2, 0.4, 0.8, 0.8], abs=0.001)


def test_every_load_fits_in_a_small_slice(lab):
    size = "--memory 1Gi" if ON_HARDWARE else "--memory 300"
    job = lab.start(f"{size} --cores 50", *ALIQUOT, "load", "-d", 0.05, "--json")
    report = json.loads(job.finish()[0])
    assert report["simulated"] != ON_HARDWARE
    assert {row["load"]: row["skipped"] for row in report["loads"]} == {
        load.name: "needs two GPUs joined by NVLink" if load.paired else None for load in CYCLE
    }


@simulator_only
def test_a_slice_too_small_for_a_context_says_so(lab):
    assert "no room for a CUDA context" in lab.start("--memory 100", *ALIQUOT, "load").finish(1)[1]


@simulator_only
def test_nvlink_runs_only_between_linked_gpus_that_were_chosen(new_lab):
    lab = new_lab("3xA100-80GB,1xT4")
    rows = json.loads(lab.aliquot("load", "1011", "-i", "2,3,1", "-d", 0.1, "--rounds", 2, "--json")[0])["loads"]
    assert [(row["gpu"], row["peer"], row["copied_bytes"] > 0) for row in rows] == [(2, 1, True), (3, None, False)]
    assert rows[0]["seconds"] >= 0.2
    out, err = lab.aliquot("load", "nvlink", "-i", "3,1", "--forever", status=1)
    assert "nvlink-rx (1012) on GPU 3, 1: skipped, needs two GPUs joined by NVLink" in out
    assert "none of those loads can run" in err


@simulator_only
def test_sigterm_ends_a_pod_cleanly_and_a_lost_gpu_does_not(new_lab):
    lab = new_lab("2xA100-80GB")
    jobs = [lab.spawn([*ALIQUOT, "load", "fp32", "-d", 600, "--forever", "-i", gpus]) for gpus in ("0", "0,1")]
    for job in jobs:
        assert next(line for line in job.stdout if "fp32" in line) == "[round 1, 1/1] fp32 (1007): at 100% for 600 s\n"
    lab.machine.set_gpu(1, lost=True)
    assert jobs[1].finish(1)[1].startswith("aliquot: fp32 on GPU 1: ")
    jobs[0].send_signal(signal.SIGTERM)
    out, err = jobs[0].finish()
    assert (out.splitlines()[-1], err) == ("Stopped.", "")


@simulator_only
def test_a_terminal_shows_progress_until_ctrl_c(lab):
    with Terminal(lab, "load", "tensor", "-d", 600, "--level", 40) as terminal:
        terminal.expect(r"tensor \(1004\).*at 40%, \d+ s left")
        terminal.job.send_signal(signal.SIGINT)
        terminal.expect(r"(?s)\x1b\[\?25h.*Stopped")  # The cursor is back.
        assert terminal.job.wait(60) == 130


def test_loads_are_chosen_by_name_or_field():
    assert [load.field for load in choose(["FP16,1004", "pcie", "engine"])] == [1008, 1004, 1009, 1010, 1001]
    help_text = subprocess.check_output([*ALIQUOT, "load", "--help"], text=True)
    assert all(f"{field} {name}" in help_text for field, name in NAMES.items())


@simulator_only
@pytest.mark.parametrize(
    ("arguments", "message"),
    [("tenser", "Did you mean tensor?"), ("-d nan", "--duration: 'nan'"), ("-i 0,7", "no GPU '7'. Choose from 0.")],
)
def test_bad_input(lab, arguments, message):
    assert message in lab.aliquot("load", *arguments.split(), status=2)[1]


@simulator_only
def test_a_machine_with_no_gpu_says_so():
    assert "needs an NVIDIA GPU" in aliquot("sim", "--devices", "Ascend910B3", "--", *ALIQUOT, "load", status=1).stderr


def from_wheel(wheel, name):
    return next(file for file in files(wheel) if file.name == name).locate()


def instructions(cubin):
    """How many of each opcode its code has. Since Volta an instruction is 16 bytes, and its opcode the low 12 bits."""
    (table,), (size, count) = struct.unpack_from("<Q", cubin, 0x28), struct.unpack_from("<HH", cubin, 0x3A)
    sections = (struct.unpack_from("<8xQ8xQQ", cubin, table + size * at) for at in range(count))
    code = next(cubin[start : start + length] for flags, start, length in sections if flags & 4)
    return [word & 0xFFF for (word,) in struct.iter_unpack("<H14x", code)]


@simulator_only  # It needs NVIDIA's wheels, which `make test-gpu` lacks.
@pytest.mark.parametrize("architecture", ["sm_70", "sm_80", "sm_90"])
def test_the_ptx_assembles_and_keeps_its_work(tmp_path, architecture):
    unrolled = ptx.CHAINS * ptx.STEPS
    # The opcodes are as nvdisasm names them.
    wanted = {
        ptx.SPIN: [({0x947}, 2)],  # BRA: the loop's, and the one that ends every kernel
        ptx.FP64: [({0x22B}, unrolled)],  # DFMA
        ptx.FP32: [({0x223}, unrolled)],  # FFMA
        ptx.FP16: [({0x231, 0x235}, unrolled)],  # HFMA2
        ptx.TENSOR: [({0x236, 0x23C}, unrolled)],  # HMMA
        ptx.MEMORY: [({0x381, 0x981}, 1), ({0x386, 0x986}, 1)],  # LDG and STG
    }
    assert set(wanted) == {value for value in vars(ptx).values() if isinstance(value, ptx.Source)}
    ptxas = from_wheel("nvidia-cuda-nvcc-cu12", "ptxas")
    for source, needs in wanted.items():
        (tmp_path / "kernel.ptx").write_text(source.text)
        command = [ptxas, "-v", "-Werror", "-arch", architecture, "kernel.ptx", "-o", "kernel.cubin"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        opcodes = instructions((tmp_path / "kernel.cubin").read_bytes())
        assert all(sum(map(opcodes.count, kinds)) >= least for kinds, least in needs), source.name
        if source in (ptx.SPIN, ptx.MEMORY):  # With more, an SM couldn't hold its 2048 threads.
            assert int(re.search(r"Used (\d+) registers", result.stderr)[1]) <= 32


@simulator_only
def test_the_binding_agrees_with_nvidias_header():
    header = from_wheel("nvidia-cuda-runtime", "cuda.h").read_text()
    for attribute in cuda.Attribute:
        assert re.search(rf"CU_DEVICE_ATTRIBUTE_{attribute.name} = {attribute.value},", header)
    wide = re.compile(r"\*|size_t|CU(deviceptr|context|module|function|stream|event)\b")

    def size_of(parameter):
        if wide.search(parameter):
            return 8
        return 1 if "char" in parameter else 4

    for name, ours in cuda.SIGNATURES.items():
        declared = re.search(rf"CUDAAPI (?:{name}|{name.removesuffix('_v2')})\((.*?)\);", header, re.DOTALL)[1]
        theirs = [size_of(parameter) for parameter in declared.split(",") if parameter != "void"]
        assert [ctypes.sizeof(kind) for kind in ours] == theirs, name
