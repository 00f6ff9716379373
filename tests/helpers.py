import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ALIQUOT = Path(sys.executable).with_name("aliquot")


def _can_unshare():
    return subprocess.run("unshare --map-root-user --mount true", shell=True, capture_output=True).returncode == 0


needs_user_namespaces = pytest.mark.skipif(
    "ALIQUOT_TEST_EVERYTHING" not in os.environ and not _can_unshare(), reason="this machine allows no user namespaces"
)


def aliquot(*arguments, stdin="", status=0, timeout=120, **options):
    result = subprocess.run(
        [ALIQUOT, *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=timeout, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr + result.stdout
    return result


def simulated(devices, script):
    """Runs Python on a simulated machine, and returns the JSON that it prints."""
    return json.loads(aliquot("sim", "--devices", devices, "--", sys.executable, "-c", script, cwd=ROOT).stdout)


def eventually(probe, timeout_s=60, ignoring=()):
    """The first true result. The timeout only bounds a failure, and is far above what a pass takes."""
    deadline, error = time.monotonic() + timeout_s, None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except ignoring as ignored:
            error = ignored
        time.sleep(0.1)
    raise AssertionError(f"still not so after {timeout_s} s" + (f": {error}" if error else ""))


def outside_data(folder):
    if "ALIQUOT_TEST_DATA" not in os.environ:
        pytest.skip("reads other projects' files: set ALIQUOT_TEST_DATA (see docs/testing.md)")
    return Path(os.environ["ALIQUOT_TEST_DATA"], folder)


def gpu(count=1, **sizes):
    """Limits such as gpu(mem=3000, cores=30, percentage=50)."""
    names = {"mem": "gpumem", "cores": "gpucores", "percentage": "gpumem-percentage", "priority": "priority"}
    return ({} if count is None else {"nvidia.com/gpu": count}) | {
        f"nvidia.com/{names[k]}": v for k, v in sizes.items()
    }


def npu(chip, count=1, **sizes):
    """Limits such as npu("910B3", memory=2000, core=25)."""
    resource = f"huawei.com/Ascend{chip}"
    return ({} if count is None else {resource: count}) | {f"{resource}-{key}": value for key, value in sizes.items()}


def container(name, limits=None, **fields):
    return {"name": name, "image": "busybox", "resources": {"limits": dict(limits or {})}, **fields}


def sidecar(name, limits=None):
    return container(name, limits, restartPolicy="Always")


def pod(limits=None, name="pod", annotations=None, labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": dict(annotations or {}), "labels": dict(labels or {})},
        "spec": {"containers": [container("main", limits)], **spec},
    }
