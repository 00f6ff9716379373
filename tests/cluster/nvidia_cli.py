"""A stand-in for nvidia-container-cli, which the real toolkit's hook runs in mode legacy.

It belongs to libnvidia-container, not to the toolkit. It runs when the container has its mounts, but not yet its root.
"""

import os
import shutil
import stat
import sys

from tests.cluster.nvidia_runtime import LIBRARIES, LIBRARY_DIR, ToolkitError, device_files, in_root


def main(*arguments):
    options = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    driver_root = options["--root"]
    container = in_root(f"/proc/{options['--pid']}/root", arguments[-1])
    try:
        files = device_files(driver_root, options.get("--device", "none").split(","))
    except ToolkitError as error:
        sys.exit(f"nvidia-container-cli: {error}")
    for path in files:
        if not in_root(container, path).exists():
            os.mknod(in_root(container, path), stat.S_IFCHR, os.makedev(1, 3))
            in_root(container, path).chmod(0o666)
    # Pods that run this machine's Python have its /usr, read-only, and bring the simulated drivers themselves.
    if not os.path.ismount(container / "usr"):
        folder = in_root(container, LIBRARY_DIR)
        folder.mkdir(parents=True, exist_ok=True)
        for name in LIBRARIES:
            shutil.copy(in_root(driver_root, LIBRARY_DIR / name), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
