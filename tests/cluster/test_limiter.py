"""The limiter in pods, and under a real Julia."""

import json

import pytest

from tests.cluster.control_plane import RefusedError
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import TESTBED
from tests.helpers import ROOT, eventually, gpu
from tests.host import vllm_start
from tests.limiter.deep_libraries import BUILDS, all_limited, by_route, compile_library, complaints

JULIA_DIR = (TESTBED / "julia").resolve()

IN_POD = """
import os, subprocess, sys
from tests.cuda import *
start()
report = [os.getuid(), ok(cu.cuMemGetInfo())[1] // MIB, fits(allocate, 1000), fits(allocate, 3000)]
burner()(1000)
# With no environment, only the loader's own search path finds the driver. A real one is on it.
child = f'''
import ctypes, os
os.environ["TMPDIR"] = "/dev/shm"  # The bindings need one. The loader has already had its empty environment.
ctypes.CDLL("{os.environ["LD_LIBRARY_PATH"]}/libcuda.so.1")
from tests.cuda import *
start()
tell([open("/proc/self/environ").read(), fits(allocate, 1000), fits(allocate, 1000)])
'''
tell(report + json.loads(subprocess.check_output([sys.executable, "-c", child], env={})))
"""


def test_a_locked_down_pod_and_its_child_with_no_environment_are_held_to_gpumem(cluster):
    locked_down = {"runAsUser": 4001, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    main = host_python(cluster, "main", gpu(mem=3000, cores=30), "-c", IN_POD, securityContext=locked_down)
    cluster.create(
        "cuda",
        containers=[main],
        volumes=host_volumes(cluster),
        annotations={"nvidia.com/use-gpuuuid": cluster.device("nvidia")["id"]},
        restartPolicy="Never",
    )
    output = eventually(lambda: cluster.log("cuda"), ignoring=RefusedError)
    assert output == json.dumps([4001, 3000, True, False, "", True, False]) + "\n"
    eventually(lambda: cluster.pod("cuda")["status"]["phase"] == "Succeeded")
    assert cluster.whole_log("cuda").count("Raise the container's GPU memory limit.") == 1


def output_of(cluster, main, volumes=()):
    """Runs a container to its end."""
    cluster.create("cuda", containers=[main], volumes=[*host_volumes(cluster), *volumes], restartPolicy="Never")
    eventually(lambda: cluster.pod("cuda")["status"]["phase"] in ("Succeeded", "Failed"))
    return cluster.log("cuda")


def test_a_pod_is_charged_for_what_the_driver_takes(cluster):
    script = """
from tests.cuda import *
from tests.limiter.driver_memory import *
start()
at_first = free_mib()
refused = not fits(stack_limit, 3000)
module(300), stack_at_launch(700)
tell([refused, at_first - free_mib(), fits(allocate, 1000)])
"""
    output = output_of(cluster, host_python(cluster, "main", gpu(mem=2048), "-c", script))
    assert json.loads(output) == [True, 1000, False]


def test_vllm_starts_in_a_pod(cluster):
    main = host_python(cluster, "main", gpu(mem=8192, cores=50), "-m", "tests.host.vllm_start")
    assert list(map(json.loads, output_of(cluster, main).splitlines())) == ["profiling", vllm_start.EXPECTED]


def julia_calling(build, folder, function):
    """Julia opens the library with its own default flags."""
    compile_library(folder / f"{build}.so", ROOT / "tests/limiter/deep.c", *BUILDS[build])
    call = f'ccall((:{function}, "{folder}/{build}.so"), Cvoid, ())'
    return [str(JULIA_DIR / "bin/julia"), "--startup-file=no", "-e", call]


@pytest.mark.parametrize("build", ["linked", "lookups"])
def test_a_library_that_julia_opens_is_limited_and_capped_under_aliquot_run(sandboxed, lab, tmp_path, build):
    output, errors = lab.start("--memory 2Gi", *julia_calling(build, tmp_path, "allocate")).finish()
    assert (by_route(output), complaints(errors)) == (all_limited(build), [])
    output, _ = lab.start("--memory 2Gi --cores 10", *julia_calling(build, tmp_path, "burn")).finish()
    assert int(by_route(output)["busy"]) < 13


@pytest.mark.parametrize("build", ["linked", "lookups"])
def test_a_library_that_julia_opens_is_limited_in_a_pod(cluster, build):
    main = host_python(cluster, "main", gpu(mem=2048))
    main["command"] = julia_calling(build, cluster.machine.libraries, "allocate")
    main["volumeMounts"].append({"name": "julia", "mountPath": str(JULIA_DIR), "readOnly": True})
    output = output_of(cluster, main, [{"name": "julia", "hostPath": {"path": str(JULIA_DIR)}}])
    assert by_route(output) == all_limited(build)
