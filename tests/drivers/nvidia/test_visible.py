"""CUDA_VISIBLE_DEVICES as UUIDs and as indices."""

import json
import shlex
import sys

import pytest

from aliquot.drivers.nvidia.visible import is_vllm
from tests.host.vllm_start import EXPECTED
from tests.lab import python

pytestmark = pytest.mark.simulator_only

SEEN = """
    import os
    from aliquot.drivers.nvidia import cuda
    tell([os.environ["CUDA_VISIBLE_DEVICES"], [device.uuid for device in cuda.devices()]])
"""


def uuids(lab):
    return [device["id"] for device in json.loads(lab.aliquot("devices", "--json")[0])["devices"]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("vllm serve model", True),
        ("/opt/venv/bin/vllm --version", True),
        ("python -m vllm.entrypoints.openai.api_server", True),
        ("env A=1 uv run --with vllm vllm serve model", True),
        ("sh -c 'cd models && exec vllm bench latency'", True),
        ("python offline.py", True),
        ("python other.py offline.py", False),
        ("python absent.py", False),
        ("pip install vllm", False),
        ("python other.py --engine vllm --name vllm", False),
        ("python -m vllm_like", False),
    ],
)
def test_what_is_plainly_vllm(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "offline.py").write_text("import os\nfrom vllm import LLM\n")
    (tmp_path / "other.py").write_text("# import vllm\nimport vllm_like\n")
    assert is_vllm(shlex.split(line)) == expected


def test_vllm_starts_in_a_slice_while_a_neighbour_frees_memory(new_lab, tmp_path):
    lab = new_lab("1xT4,1xA100-80GB")
    vllm = tmp_path / "vllm"
    vllm.write_text(f"#!/bin/sh\nexec {sys.executable} -m tests.host.vllm_start\n")
    vllm.chmod(0o755)
    neighbour = lab.start("--memory 60Gi", *python("start(); allocate(50000); tell(0); pause()"))
    neighbour.hear()
    options = {"env": {"CUDA_VISIBLE_DEVICES": "1"}}
    job = lab.start("--memory 8Gi --cores 50", vllm, "serve", **options)
    assert job.hear() == "profiling"
    neighbour.finish()
    job.resume()
    assert job.hear() == EXPECTED
    assert job.finish() == ("", "")
    assert "invalid literal" in lab.start("--memory 8Gi --visible-as uuid", vllm, "serve", **options).finish(1)[1]


def test_indices_name_the_jobs_gpus_whatever_the_outer_variables_and_a_partitioned_gpu(new_lab):
    lab = new_lab("1xA100-40GB,1xT4,1xH100-80GB")
    ids = uuids(lab)
    lab.machine.add_instance(0, "1g.5gb")
    outer = {"CUDA_VISIBLE_DEVICES": f"1,{ids[2]}", "CUDA_DEVICE_ORDER": "FASTEST_FIRST", "ALIQUOT_VISIBLE_AS": "index"}
    bare = ["env", "-u", "CUDA_VISIBLE_DEVICES", "-u", "CUDA_DEVICE_ORDER"]
    output, errors = lab.start("--gpus 2 --memory 1Gi", *bare, *python(SEEN), env=outer).finish()
    assert (json.loads(output), errors) == (["1,2", ids[1:]], "")


def test_indices_are_cudas_where_it_skips_a_lost_gpu(new_lab):
    lab = new_lab("3xA100-80GB")
    ids = uuids(lab)
    lab.machine.set_gpu(0, lost=True)
    output, errors = lab.start("--visible-as index", *python(SEEN), env={"CUDA_VISIBLE_DEVICES": ids[1]}).finish()
    assert json.loads(output) == ["0", [ids[1]]]
    assert "are 0 to CUDA and 1 to NVML" in errors


def test_without_cuda_the_job_is_told_that_its_indices_are_unchecked(lab, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    broken = {"LD_LIBRARY_PATH": f"{tmp_path}:{lab.env['LD_LIBRARY_PATH']}"}
    output, errors = lab.start("--visible-as index", "printenv", "CUDA_VISIBLE_DEVICES", env=broken).finish()
    assert (output, "unchecked" in errors) == ("0\n", True)


def test_another_spelling_is_refused(lab):
    assert "'auto', 'uuid', 'index'" in lab.start("", "true", env={"ALIQUOT_VISIBLE_AS": "name"}).finish(2)[1]
