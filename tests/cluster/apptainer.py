"""An image for Apptainer, made of this machine's programs."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def build_image(folder):
    """It has bash, a few tools and the libraries that this Python needs. Its /opt has a file of its own.

    Return the SIF file. The same image is beside it as the folder `root`.
    """
    root = folder / "root"
    programs = [shutil.which(name) for name in ("bash", "sh", "cat", "env", "mkdir", "sleep")]
    modules = Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so")
    needs = subprocess.run(["ldd", *programs, sys.executable, *modules], capture_output=True, text=True).stdout
    libraries = re.findall(r"(/(?:usr/)?lib\S+) \(", needs)
    (root / "usr").mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir()
        (root / name).symlink_to(f"usr/{name}")
    for name in ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libstdc++.so.6"):
        libraries += map(str, Path("/usr/lib").glob(f"*/{name}"))
    for path in {*programs, *libraries}:
        if Path(path).exists():
            _copy(path, root)
    if sys.base_prefix in ("/usr", "/usr/local"):  # Such a Python is not shared with the container.
        _copy(Path(sys.executable).resolve(), root)
        _copy(Path(sys.executable).resolve().with_name("python3"), root)
        standard = sysconfig.get_path("stdlib")
        shutil.copytree(standard, root / standard.lstrip("/"), ignore=shutil.ignore_patterns("test", "site-packages"))
    (root / "opt").mkdir()
    (root / "opt/in-the-image").write_text("from the image\n")
    subprocess.run(["apptainer", "--silent", "build", folder / "image.sif", root], check=True)
    return folder / "image.sif"


def _copy(path, root):
    target = root / str(path).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, target)
