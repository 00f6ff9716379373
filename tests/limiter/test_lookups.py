import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from aliquot.support.native import LIMITER, NATIVE_DIR
from tests.lab import python
from tests.limiter.building import build


def test_every_route_to_the_driver_is_limited(lab, tmp_path):
    output, _ = lab.start("--memory 2Gi", build(lab, "probe", tmp_path)).finish()
    results = dict(line.split(": ") for line in output.splitlines())
    assert results == dict.fromkeys(results, "2")
    assert len(results) == 9


def test_other_lookups_behave_as_without_it(lab, tmp_path):
    """Two interposers in a row each find the next, which they can't if our dlsym's own frame is the caller."""
    layer = """
        #include <dlfcn.h>
        int cuSomething(void) {
            int (*next)(void) = dlsym(RTLD_NEXT, "cuSomething");
            return DIGIT + 10 * (next ? next() : 0);
        }
    """
    for digit in (1, 2):
        command = [
            "cc",
            "-D_GNU_SOURCE",
            f"-DDIGIT={digit}",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            tmp_path / f"{digit}.so",
        ]
        subprocess.run(command, input=layer, text=True, check=True)
    script = """
import ctypes, json, os
def found(library, name):
    try:
        return bool(getattr(library, name))
    except AttributeError as error:
        return "undefined symbol" in str(error) and "undefined"
everything, libm = ctypes.CDLL(None), ctypes.CDLL("libm.so.6")
names = ["cuInit", "cuMemAlloc_v2", "nvmlDeviceGetMemoryInfo", "cudnnCreate", "cos"]
lookups = [found(library, name) for library in (everything, libm) for name in names]
untouched = "libcuda" not in open("/proc/self/maps").read() and len(os.listdir("/proc/self/task")) == 1
print(json.dumps([everything.cuSomething(), lookups, untouched]))
"""
    layers = f"{tmp_path}/1.so:{tmp_path}/2.so"
    without = lab.spawn([sys.executable, "-c", script], env={"LD_PRELOAD": layers}).finish()[0]
    assert json.loads(without) == [21, ["undefined"] * 4 + [True] + ["undefined"] * 4 + [True], True]
    for order in (f"{NATIVE_DIR / LIMITER}:{layers}", f"{layers}:{NATIVE_DIR / LIMITER}"):
        assert lab.spawn([sys.executable, "-c", script], env={"LD_PRELOAD": order}).finish() == (without, "")


WHERE = """
    def home(name):
        address = int(ok(cu.cuGetProcAddress(name, 12000, 0))[0])
        for line in open("/proc/self/maps"):
            if address in range(*(int(end, 16) for end in line.split()[0].split("-"))):
                return "libaliquot-limiter" in line
    start()
    tell([home(b"cuMemAlloc"), home(b"cuLaunchKernel")])
"""


@pytest.mark.parametrize(
    ("sizes", "hooked"), [("", [False, False]), ("--memory 2Gi", [True, True]), ("--cores 50", [True, True])]
)
def test_it_stands_only_where_there_is_a_limit(lab, sizes, hooked):
    assert lab.run(sizes, WHERE) == hooked


@pytest.fixture
def with_grant(lab, tmp_path):
    """Starts a command under a grant file of the test's own, in which UUID stands for the GPU's."""
    uuid = json.loads(lab.aliquot("devices", "--json")[0])["devices"][0]["id"]
    (tmp_path / LIMITER).symlink_to(NATIVE_DIR / LIMITER)
    (tmp_path / "counters").mkdir()
    (tmp_path / "grant").mkdir()

    def start(text, command):
        if text is not None:
            (tmp_path / "grant/grant.json").write_text(text.replace("UUID", uuid))
        return lab.spawn(command, env={"LD_PRELOAD": str(tmp_path / LIMITER), "CUDA_VISIBLE_DEVICES": uuid})

    return start


DEVICE = {"id": "UUID", "kind": "nvidia", "index": 0, "memory_mib": 2048, "cores": 30}
GRANT = {"version": 1, "core_policy": "hard", "devices": [DEVICE]}
TOTAL = [
    sys.executable,
    "-Sc",
    "import ctypes as c; d = c.CDLL('libcuda.so.1'); n = c.c_size_t(); "
    "print(d.cuInit(0), d.cuDeviceTotalMem_v2(c.byref(n), 0), n.value >> 20)",
]


@pytest.mark.parametrize(
    ("changes", "hooked"),
    [({"memory_mib": 10**6, "cores": 100}, [False, False]), ({"core_policy": "off"}, [True, False])],
    ids=["whole device", "policy off"],
)
def test_it_steps_aside(with_grant, changes, hooked):
    assert with_grant(json.dumps(GRANT | changes | {"devices": [DEVICE | changes]}), python(WHERE)).hear() == hooked


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        json.dumps(GRANT)[:-1],
        json.dumps(GRANT | {"version": 2, "devices": [DEVICE | {"mode": 1}]}),
        json.dumps(GRANT | {"devices": []}),
        json.dumps(GRANT | {"devices": [DEVICE | {"memory_mib": 0}]}),
        json.dumps(GRANT | {"devices": [DEVICE | {"cores": -1}]}),
        '{"x": ' + "[" * 10_000,
    ],
    ids=lambda text: str(text)[-20:],
)
def test_a_grant_that_cannot_be_read_stops_cuda(with_grant, text):
    output, errors = with_grant(text, TOTAL).finish()
    assert output == "800 3 0\n"
    assert "CUDA is stopped" in errors
    assert "grant.json" in errors


@pytest.mark.parametrize("mode", [{}, {"mode": "fraction"}], ids=["no mode", "fraction"])
def test_version_2_limits_a_fraction_and_passes_over_other_vendors(with_grant, mode):
    chip = {"id": "chip", "kind": "Ascend910B", "mode": "template", "memory_mib": 1, "cores": 12}
    grant = GRANT | {"version": 2, "devices": [chip, DEVICE | mode]}
    assert with_grant(json.dumps(grant), TOTAL).finish()[0] == "0 0 2048\n"


@pytest.mark.parametrize("mode", ["soft", "template", "Fraction", ""])
def test_a_gpu_in_any_other_mode_stops_cuda_even_beside_a_fraction(with_grant, mode):
    grant = GRANT | {"version": 2, "devices": [DEVICE, DEVICE | {"id": "MIG-1", "mode": mode}]}
    output, errors = with_grant(json.dumps(grant), TOTAL).finish()
    assert output == "800 3 0\n"
    assert "mode is unknown to this limiter" in errors


INSTANCE = DEVICE | {"mode": "mig", "template": "1g.10gb", "start": 6}


def test_it_steps_aside_for_a_mig_instance_whose_uuid_is_not_its_gpus(with_grant):
    instance = INSTANCE | {"id": "GPU-00000000-0000-0000-0000-000000000000"}
    grant = json.dumps(GRANT | {"version": 2, "devices": [instance]})
    assert with_grant(grant, TOTAL).finish() == (with_grant(None, ["env", "LD_PRELOAD=", *TOTAL]).finish()[0], "")
    assert with_grant(grant, python(WHERE)).hear() == [False, False]


def test_a_mig_instance_beside_a_fraction_stops_cuda(with_grant):
    output, errors = with_grant(json.dumps(GRANT | {"version": 2, "devices": [DEVICE, INSTANCE]}), TOTAL).finish()
    assert output == "800 3 0\n"
    assert "both a MIG instance and a fraction" in errors


@pytest.mark.parametrize("version", [0, 3])
def test_an_unknown_version_stops_cuda(with_grant, version):
    output, errors = with_grant(json.dumps(GRANT | {"version": version}), TOTAL).finish()
    assert output == "800 3 0\n"
    assert "its version is unknown" in errors


def test_counters_that_cannot_be_written_stop_cuda(with_grant, tmp_path):
    Path(tmp_path, "counters").rmdir()
    assert with_grant(json.dumps(GRANT), TOTAL).finish()[0] == "800 3 0\n"


@pytest.mark.simulator_only
def test_any_spelling_of_a_grant_reads_the_same_and_a_cut_one_never_does(with_grant):
    rng = random.Random(5)

    def shuffled(mapping):
        extra = {"later": rng.choice([None, -1.5e3, 'a"]}', [{"cores": 1}, []], True])}
        return dict(rng.sample([*mapping.items(), *extra.items()], len(mapping) + 1))

    for _ in range(25):
        mib, chip = rng.randrange(1, 80000), {"id": "chip", "kind": "Ascend310P", "memory_mib": 1, "cores": 12}
        text = json.dumps(
            shuffled(GRANT | {"devices": [chip, shuffled(DEVICE | {"memory_mib": mib})]}),
            indent=rng.choice([None, "\t"]),
        )
        assert with_grant(text, TOTAL).finish()[0] == f"0 0 {mib}\n"
        assert with_grant(text[: rng.randrange(len(text))], TOTAL).finish()[0] == "800 3 0\n"
