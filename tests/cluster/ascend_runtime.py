"""A stand-in for Ascend Docker Runtime 26.1.0: edits a container's OCI spec before runc creates it.

It reads the variables as Huawei's does, creates the vNPU in (simulated) DCMI, and destroys it in a poststop hook. What
Huawei's prestart hook mounts, it adds to the spec.
"""

import json
import os
import re
import sys
from pathlib import Path

from tests.dcmi_client import Chip

TEMPLATES = (
    "vir01 vir02 vir04 vir08 vir16 vir02_1c vir04_3c vir04_3c_ndvpp vir04_4c_dvpp vir03_1c_8g vir05_1c_8g "
    "vir05_1c_16g vir06_1c_16g vir10_3c_16g vir10_3c_16g_nm vir10_4c_16g_m vir10_3c_32g vir12_3c_32g"
)
DEVICES, OPTIONS = "ASCEND_VISIBLE_DEVICES", "ASCEND_RUNTIME_OPTIONS"
DRIVER_LIBRARIES = Path("/usr/local/Ascend/driver/lib64")
MANAGERS = ("davinci_manager", "devmm_svm", "hisi_hdc")
_SEARCH_PATH = (DRIVER_LIBRARIES / "common", DRIVER_LIBRARIES / "driver", Path("/usr/lib64"))
_HIGHEST_IN_A_RANGE = 128


def values(spec, name):
    """A spec may hold a variable several times: from the image, from the device plugin, and from the pod."""
    pairs = (line.split("=", 1) for line in spec["process"]["env"])
    return [value for key, value in pairs if key == name]


def visible_devices(text):
    if text in ("", "void"):
        return []
    by_name = "Ascend" in text or "npu" in text
    pattern = r"(?:Ascend(?:910|310B|310P|310)|npu)-(\d+)()" if by_name else r"(\d+)(?:\s*-\s*(\d+))?"
    devices = []
    for item in text.split(","):
        match = re.fullmatch(pattern, item.strip())
        if not match or (match[2] and not int(match[1]) <= int(match[2]) <= _HIGHEST_IN_A_RANGE):
            raise ValueError(f"invalid {DEVICES}: {item!r}")
        devices += range(int(match[1]), int(match[2] or match[1]) + 1)
    return devices


def template_of(spec):
    """The first one counts, and spaces around its name don't."""
    for line in spec["process"]["env"]:
        name, _, value = line.partition("=")
        if name.strip() == "ASCEND_VNPU_SPECS" and "=" not in value:
            if value not in TEMPLATES.split():
                raise ValueError(f"invalid template: {value!r}")
            return value
    return None


def options_of(spec):
    return next(iter(values(spec, OPTIONS)), "")


def create_vnpu(spec, library, device, template):
    vnpu = Chip(library, device).create(template)
    destroy = [sys.executable, "-S", "-m", __spec__.name, library, "destroy", str(device), str(vnpu)]
    hook = {"path": sys.executable, "args": destroy, "env": [f"PYTHONPATH={Path(__file__).parents[2]}"]}
    spec.setdefault("hooks", {}).setdefault("poststop", []).append(hook)
    variables = spec["process"]["env"]
    if not values(spec, OPTIONS):
        variables.append(f"{OPTIONS}=VIRTUAL")
    else:
        variables[:] = [f"{line.strip()},VIRTUAL" if line.startswith(f"{OPTIONS}=") else line for line in variables]
    return vnpu


def add_device(spec, on_node, in_container):
    number = os.stat(f"/dev/{on_node}").st_rdev
    device = {"type": "c", "major": os.major(number), "minor": os.minor(number)}
    spec["linux"].setdefault("devices", []).append(device | {"path": f"/dev/{in_container}", "fileMode": 0o666})
    spec["linux"]["resources"]["devices"].append(device | {"allow": True, "access": "rwm"})


def mount_driver(spec):
    # The hook reads the first value of the variable, where the runtime reads the last.
    if not values(spec, DEVICES)[0]:
        return
    options = [option.strip() for option in options_of(spec).split(",")]
    if options not in ([""], ["NODRV"], ["VIRTUAL"], ["NODRV", "VIRTUAL"]):
        # Huawei's fails in its hook, after which runc runs the poststop hooks.
        spec.setdefault("hooks", {}).setdefault("prestart", []).append({"path": "/bin/false"})
    elif "NODRV" not in options:
        folder = str(DRIVER_LIBRARIES)
        spec["mounts"].append({"source": folder, "destination": folder, "type": "bind", "options": ["bind", "ro"]})


def add_search_path(spec):
    present = (values(spec, "LD_LIBRARY_PATH") or [""])[-1].split(":")
    added = [str(folder) for folder in _SEARCH_PATH if folder.exists() and str(folder) not in present]
    spec["process"]["env"].append("LD_LIBRARY_PATH=" + ":".join(filter(None, added + present)))


def edit(spec, library):
    devices = visible_devices((values(spec, DEVICES) or [""])[-1])
    if devices:
        template = None if "VIRTUAL" in options_of(spec) else template_of(spec)
        if template and len(devices) != 1:
            raise ValueError(f"can't make {template} on {devices}")
        if template:
            devices = [create_vnpu(spec, library, devices[0], template)]
        on_node = "vdavinci" if "VIRTUAL" in options_of(spec) else "davinci"
        for device in devices:
            add_device(spec, f"{on_node}{device}", f"davinci{device}")
        for name in MANAGERS:
            add_device(spec, name, name)
        mount_driver(spec)
    spec["process"]["env"].append("ASCEND_DOCKER_RUNTIME=True")
    add_search_path(spec)


def main(library, *arguments):
    if arguments[0] == "destroy":
        Chip(library, int(arguments[1])).destroy(int(arguments[2]))
        return
    config = Path(arguments[arguments.index("--bundle") + 1], "config.json")
    spec = json.loads(config.read_text())
    edit(spec, library)
    config.write_text(json.dumps(spec))


if __name__ == "__main__":
    main(*sys.argv[1:])
