"""The chart's two images: the one that the Dockerfile builds, and a kube-scheduler made on the spot."""

import io
import os
import re
import shutil
import subprocess
import tarfile

from tests.cluster import images
from tests.helpers import ROOT

ALIQUOT, KUBE_SCHEDULER = "testbed.invalid/aliquot", "testbed.invalid/kube-scheduler"
ARCHIVE = "build/image.tar"  # Built beforehand, since the sandbox has no network.


def load(version, kubernetes):
    stale = subprocess.run(["make", "--question", ARCHIVE], cwd=ROOT, env={"PATH": os.environ["PATH"]}).returncode
    assert not stale, f"The image is older than the source. Run make {ARCHIVE}."
    for step in (["import", ROOT / ARCHIVE], ["tag", "localhost/aliquot:latest", f"{ALIQUOT}:{version}"]):
        subprocess.run(["ctr", "-n", "k8s.io", "images", *step], check=True, capture_output=True)
    images.load(f"{KUBE_SCHEDULER}:{kubernetes}", [_kube_scheduler_layer()])


def _kube_scheduler_layer():
    # conda-forge's build links no library, but still names the loader.
    linked = subprocess.run(["ldd", "/bin/sh"], check=True, capture_output=True, text=True).stdout
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True, format=tarfile.GNU_FORMAT) as archive:
        archive.add(shutil.which("kube-scheduler"), "/bin/kube-scheduler")
        for library in re.findall(r"(/\S+) \(0x", linked):
            archive.add(library)
    return buffer.getvalue()
