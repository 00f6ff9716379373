"""A stand-in for nvidia-container-runtime: it reads the toolkit's settings, and edits a new container's spec.

The table in test_nvidia_toolkit.py holds it and the real program to the same outcomes.
"""

import ctypes
import json
import os
import sys
import tomllib
from pathlib import Path

LIBRARY_DIR = Path(f"/usr/lib/{os.uname().machine}-linux-gnu")
LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")
AUTOMATIC_KIND = "runtime.nvidia.com/gpu"
VARIABLE = "NVIDIA_VISIBLE_DEVICES"
MOUNT_REQUESTS = "/var/run/nvidia-container-devices"


class ToolkitError(Exception):
    pass


def in_root(driver_root, path):
    return Path(driver_root, Path(path).relative_to("/"))


def minor_numbers(driver_root):
    """Each GPU's minor number, by its UUID and by its index."""
    nvml = ctypes.CDLL(str(in_root(driver_root, LIBRARY_DIR) / "libnvidia-ml.so.1"))
    count, minor, handle = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_void_p()
    uuid = ctypes.create_string_buffer(96)
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
    minors = {}
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == 0:
            nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
            nvml.nvmlDeviceGetMinorNumber(handle, ctypes.byref(minor))
            minors[uuid.value.decode()] = minors[str(index)] = minor.value
    return minors


def device_files(driver_root, names):
    """What GPUs of these plain names need in /dev."""
    minors = minor_numbers(driver_root)
    if "all" in names:
        names = minors
    files = {"/dev/nvidiactl"}
    for name in set(names) - {"none"}:
        if name not in minors:
            raise ToolkitError(f"device error: {name}: unknown device")
        files.add(f"/dev/nvidia{minors[name]}")
    return sorted(files)


def _from_annotations(spec, prefixes):
    annotations = spec.get("annotations", {})
    values = [annotations[key] for key in annotations if key.startswith(tuple(prefixes))]
    return [name for value in values for name in value.split(",")]


def _from_mounts(spec):
    paths = [os.path.normpath(mount["destination"]) for mount in spec["mounts"] if mount["source"] == "/dev/null"]
    return [path.removeprefix(MOUNT_REQUESTS).strip("/") for path in paths if path.startswith(MOUNT_REQUESTS)]


def _from_variables(spec, settings):
    variables = dict(line.split("=", 1) for line in spec["process"]["env"])
    is_privileged = "CAP_SYS_ADMIN" in spec["process"]["capabilities"].get("bounding", ())
    if not (is_privileged or settings.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True)):
        return []
    variable = settings["swarm-resource"] if settings.get("swarm-resource") in variables else VARIABLE
    if variable not in variables:
        is_old_cuda_image = variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA")
        return ["all"] if is_old_cuda_image else []
    names = [name.strip() for name in variables[variable].split(",") if name.strip()]
    return [] if "void" in names else names


def _resolve(names, default_kind, version):
    """The plain names of CDI devices. Only the automatic kind needs no spec on disk."""
    qualified = [name if "=" in name else f"{default_kind}={name}" for name in names]
    known = set()
    for path in Path("/var/run/cdi").glob("*.json"):
        on_disk = json.loads(path.read_text())
        known |= {f"{on_disk['kind']}={device['name']}" for device in on_disk["devices"]}
    for name in qualified:
        is_automatic = name.startswith(f"{AUTOMATIC_KIND}=") and version >= (1, 15)
        if not is_automatic and name not in known:
            raise ToolkitError(f"failed to inject CDI devices: unresolvable CDI devices {name}")
    return [name.partition("=")[2] for name in qualified]


def edit(spec, settings, forced_mode, version):
    runtime = settings.get("nvidia-container-runtime", {})
    cdi = runtime.get("modes", {}).get("cdi", {})
    mode = forced_mode or runtime.get("mode", "auto")
    default_kind = cdi.get("default-kind", "nvidia.com/gpu")

    names = []
    if mode in ("auto", "cdi"):
        names = _from_annotations(spec, cdi.get("annotation-prefixes", ["cdi.k8s.io/"]))
    if settings.get("accept-nvidia-visible-devices-as-volume-mounts"):
        names = names or _from_mounts(spec)
    names = names or _from_variables(spec, settings)
    if not names:
        return

    if mode == "auto" and not all("=" in name for name in names):
        default_kind = AUTOMATIC_KIND
        mode = "cdi" if version >= (1, 18) else "legacy"
    if mode != "legacy":
        names = _resolve(names, default_kind, version)
        others = [line for line in spec["process"]["env"] if not line.startswith(f"{VARIABLE}=")]
        spec["process"]["env"] = [*others, f"{VARIABLE}=void"]
    _add_driver(spec, settings["nvidia-container-cli"]["root"], names)


def _add_driver(spec, driver_root, names):
    for path in device_files(driver_root, names):
        spec["linux"].setdefault("devices", []).append({"path": path, "type": "c", "major": 1, "minor": 3})
    # Pods that run this machine's Python have its /usr, read-only, and bring the simulated drivers themselves.
    if not any(mount["destination"] == "/usr" for mount in spec["mounts"]):
        for name in LIBRARIES:
            source = in_root(driver_root, LIBRARY_DIR / name).resolve()
            mount = {"destination": str(LIBRARY_DIR / name), "source": str(source), "options": ["bind", "ro"]}
            spec["mounts"].append(mount)


def main(config, forced_mode, version, *arguments):
    bundle = Path(arguments[arguments.index("--bundle") + 1], "config.json")
    spec = json.loads(bundle.read_text())
    try:
        edit(spec, tomllib.loads(Path(config).read_text()), forced_mode, tuple(map(int, version.split("."))))
    except ToolkitError as error:
        # containerd takes the reason for a failure from the runtime's log.
        log = Path(arguments[arguments.index("--log") + 1])
        log.write_text(json.dumps({"level": "error", "msg": str(error)}) + "\n")
        sys.exit(1)
    bundle.write_text(json.dumps(spec))


if __name__ == "__main__":
    main(*sys.argv[1:])
