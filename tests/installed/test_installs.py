"""Aliquot as a user gets it: in a new environment, away from the checkout. This needs a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.exporter import OPENER, free_port
from tests.helpers import ROOT, eventually

UV = Path(sys.executable).with_name("uv")


def call(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist, so that it holds nothing that only this checkout has."""
    folder = tmp_path_factory.mktemp("dist")
    call(UV, "build", "--out-dir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_plans_runs_exports_and_flows(source, built, tmp_path):
    if source == "git":
        package = f"git+{ROOT.as_uri()}"
    else:
        package = next(built.glob("*.whl" if source == "wheel" else "*.tar.gz"))
    call(UV, "venv", "--python", sys.executable, tmp_path / "env")
    call(UV, "pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "constraints.txt", package)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{tmp_path}/env/bin:{os.defpath}"
    there = {
        "cwd": tmp_path,
        "env": {"PATH": path, "HOME": str(tmp_path), "ALIQUOT_STATE_DIR": str(tmp_path / "state")},
    }
    assert call("python", "-c", "import aliquot; print(aliquot.__file__)", **there).startswith(f"{tmp_path}/env/")

    planned = json.loads(call("aliquot", "plan", "examples/pods", "--nodes", "examples/nodes.yaml", "--json", **there))
    assert {pod["status"] for pod in planned["pods"]} == {"placed"}

    job = (
        "aliquot run --memory 1Gi -- python examples/burn.py --mib 2000 --seconds 0; aliquot advise --html advice.html"
    )
    assert "out of memory after" in call("aliquot", "sim", "--", "sh", "-c", job, **there)
    assert "at limit" in (tmp_path / "advice.html").read_text()

    address = f"127.0.0.1:{free_port()}"
    with subprocess.Popen(["aliquot", "sim", "--", "aliquot", "exporter", "-a", address], **there) as exporter:
        try:
            eventually(
                lambda: b"DCGM_FI_DEV_FB_USED{" in OPENER.open(f"http://{address}/metrics", timeout=120).read(),
                timeout_s=600,
                ignoring=OSError,
            )
            assert b"<script" in OPENER.open(f"http://{address}/", timeout=120).read()
        finally:
            exporter.terminate()

    (tmp_path / "flow.py").write_text(
        "from aliquot.flow import task, workflow\n@task\ndef double(x): "
        "return 2 * x\nmain = workflow(lambda: double(double(3)))\n"
    )
    assert json.loads(call("aliquot", "flow", "run", "flow.py", "--json", **there))["result"] == 12
    call("aliquot", "flow", "init", "project", **there)
    assert (tmp_path / "project/workflow.py").exists()
