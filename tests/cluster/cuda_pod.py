"""A pod that uses CUDA through whatever NVIDIA's runtime put into its container, and nothing else."""

import json

from tests.cluster.cluster import PODS
from tests.cluster.control_plane import RefusedError
from tests.cluster.nvidia_runtime import LIBRARY_DIR
from tests.helpers import container, eventually, gpu, pod

_PROGRAM = """
import ctypes, glob, json, os, uuid
cuda = ctypes.CDLL("libcuda.so.1")
count, context, pointer = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
free, total, name = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == cuda.cuDeviceGetUuid(name, 0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
print(json.dumps({
    "files": glob.glob("/dev/nvidia[0-9]*"),
    "count": count.value,
    "uuid": f"GPU-{uuid.UUID(bytes=name.raw)}",
    "total_mib": total.value // 2**20,
    "fits": [cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(mib * 2**20)) == 0 for mib in (1000, 3000)],
    "cores": json.load(open("/run/aliquot/grant/grant.json"))["devices"][0]["cores"],
    "variable": os.environ["NVIDIA_VISIBLE_DEVICES"],
}))
"""


def create(cluster, name, image, uuid):
    """It asks for 3000 MiB and 30% of that GPU, and runs as a user with no rights."""
    locked_down = {"runAsUser": 4001, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    # A simulated driver finds its machine in a file beside itself.
    state = {"name": "machine", "hostPath": {"path": str(cluster.machine.libraries / "machine")}}
    main = container(
        "main",
        gpu(mem=3000, cores=30),
        command=["python", "-c", _PROGRAM],
        securityContext=locked_down,
        volumeMounts=[{"name": "machine", "mountPath": str(LIBRARY_DIR / "machine")}],
    )
    manifest = pod(
        name=name,
        annotations={"nvidia.com/use-gpuuuid": uuid},
        containers=[main],
        volumes=[state],
        restartPolicy="Never",
    )
    return cluster.admin.post(PODS, cluster.runnable(manifest, image))


def seen_by(cluster, name):
    eventually(lambda: cluster.pod(name)["status"]["phase"] in ("Succeeded", "Failed"), timeout_s=120)
    status = cluster.pod(name)["status"]
    assert status["phase"] == "Succeeded", (status, cluster.log(name))
    return json.loads(eventually(lambda: cluster.log(name), ignoring=RefusedError))
