"""Makes instances on the GPU in MIG mode that the selftest holds, runs workers on them, and removes only its own."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.mig_gpu import Instance, MigGpu, Profile
from aliquot.model.device import Device
from aliquot.selftest.nvidia.harness import WORKER_VARIABLES
from aliquot.selftest.results import DisturbedError
from aliquot.selftest.signals import uninterrupted
from aliquot.selftest.slices.harness import require_host_memory
from aliquot.selftest.slices.worker_process import Worker
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

RELEASE_S = 10  # for which the driver may hold an instance after its last process has ended


class MigBench:
    """`keep_hold` raises DisturbedError if the GPU is no longer the selftest's."""

    def __init__(self, device: Device, keep_hold: Callable[[], None]) -> None:
        self.device = device
        self._gpu = MigGpu(device.id)
        self._keep_hold = keep_hold
        self._made: list[Instance] = []

    def profiles(self) -> list[Profile]:
        """Return the profiles that pods are offered, from the smallest up, with the starts that they are offered."""
        by_name = {profile.name: profile for profile in self._gpu.profiles()}
        if not by_name:
            raise DisturbedError(f"GPU {self.device.index} has left MIG mode")
        return [by_name[offered.name]._replace(starts=offered.starts) for offered in self.device.mig]

    def watch(self) -> None:
        """Raise DisturbedError if anyone else has the GPU."""
        self._keep_hold()
        if any(instance not in self._made for instance in self._gpu.instances()):
            raise DisturbedError(f"another program has made a MIG instance on GPU {self.device.index}")

    def make(self, profile: Profile, start: int) -> Instance:
        self.watch()
        try:
            with uninterrupted():  # An instance would outlive us.
                self._made.append(self._gpu.create(profile, start))
        except DriverError:
            self.watch()  # Someone else may have been quicker, which is no fault of the driver's.
            raise
        return self._made[-1]

    def remove(self, instance: Instance) -> None:
        deadline = time.monotonic() + RELEASE_S
        with uninterrupted():
            self._made.remove(instance)
            while instance in self._gpu.instances():
                try:
                    self._gpu.destroy(instance)
                    return
                except DriverError as error:
                    if time.monotonic() > deadline:
                        where = f"-i {self.device.index} -gi {instance.id}"
                        command = f"nvidia-smi mig -dci {where}; nvidia-smi mig -dgi {where}"
                        raise DriverError(f"{str(error).rstrip('.')}. Remove it with: {command}") from None
                time.sleep(0.1)

    def clear(self) -> None:
        """Remove all that it made. One that can't be removed doesn't keep the others."""
        failures = []
        for instance in list(self._made):
            try:
                self.remove(instance)
            except DriverError as error:
                failures.append(str(error))
        if failures:
            raise DriverError("; ".join(failures))

    @contextmanager
    def worker(self, instance: Instance) -> Iterator[Worker]:
        """Start a CUDA process on the instance, with no limiter."""
        require_host_memory()
        name = self._gpu.uuid_of(instance)
        # cuDeviceGetUuid gives an instance its GPU's UUID, and its later version gives the instance's own.
        uuids = [self.device.id, name.replace("MIG-", "GPU-", 1)]
        command = [sys.executable, "-m", "aliquot.selftest.nvidia.worker", *uuids]
        worker = Worker("the CUDA program", command, os.environ | WORKER_VARIABLES | {GPU_VARIABLE: name}, self.watch)
        try:
            yield worker
        finally:
            worker.stop()
