"""A pod's program: `python -S program.py POD COUNTERS`. It holds as much GPU memory as the run tells it to.

A run starts hundreds, so it imports next to nothing.
"""

import ctypes
import os
import signal
import socket
import sys

ADDRESS = "\0churn-programs"
_MIB = 2**20
_PAGE_MIB = 2
_OUT_OF_MEMORY = 2


class Gpu:
    def __init__(self, cuda, number):
        self._cuda, self._number = cuda, number
        self._context = ctypes.c_void_p()
        self._blocks = []

    def hold(self, total_mib):
        """Free or allocate until it holds just this much, its context included. Return whether that fitted."""
        cuda = self._cuda
        if not self._context and not _fits(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), self._number)):
            return False
        cuda.cuCtxSetCurrent(self._context)
        while self._blocks and self._held_mib() > total_mib:
            _fits(cuda.cuMemFree_v2(self._blocks.pop()[0]))
        more_mib = (total_mib - self._held_mib()) // _PAGE_MIB * _PAGE_MIB
        if more_mib <= 0:
            return True
        address = ctypes.c_uint64()
        if not _fits(cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(more_mib * _MIB))):
            return False
        self._blocks.append((address, more_mib))
        return True

    def _held_mib(self):
        if not self._blocks:
            self._context_mib = -(-self._used_bytes() // _MIB)
        return self._context_mib + sum(size_mib for _, size_mib in self._blocks)

    def _used_bytes(self):
        """By NVML. CUDA's free memory would overstate it on a GPU that has less left than the slice has."""
        raw = ctypes.create_string_buffer(16)
        _fits(self._cuda.cuDeviceGetUuid(raw, self._number))
        digits = raw.raw.hex()
        uuid = f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        device = ctypes.c_void_p()
        memory = (ctypes.c_uint64 * 3)()
        assert nvml.nvmlInit_v2() == 0
        assert nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(device)) == 0
        assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
        _total, _free, used = memory
        return used


def _fits(status):
    assert status in (0, _OUT_OF_MEMORY), f"CUDA error {status}"
    return status == 0


def main(pod, counters):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    run = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    run.connect(ADDRESS)
    # The run reads the very file that the limiter will. Closing it later would drop the limiter's locks.
    with open(counters, "rb") as file:
        socket.send_fds(run, [pod.encode()], [file.fileno()])
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    _fits(cuda.cuInit(0))
    _fits(cuda.cuDeviceGetCount(ctypes.byref(count)))
    gpus = [Gpu(cuda, number) for number in range(count.value)]
    while order := run.recv(64):
        run.send(b"fitted" if all(gpu.hold(int(order)) for gpu in gpus) else b"refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
