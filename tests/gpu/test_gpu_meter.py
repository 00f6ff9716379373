"""GpuMeter on a real GPU that nothing else is using: `make test-gpu`."""

from tests.lab import python

SCRIPT = """
    import threading, time, uuid
    from msgspec import to_builtins
    from aliquot.drivers.nvidia.gpu_meter import NVML_FIELDS, GpuMeter, count_gpus
    def keep_busy():
        start()
        burn = burner()
        while not stop.is_set():
            burn(10**7), ok(cu.cuCtxSynchronize())
    start(), allocate(1024)
    ours = f"GPU-{uuid.UUID(bytes=ok(cu.cuDeviceGetUuid(0)).bytes)}"
    meter = next(m for m in map(GpuMeter, range(count_gpus())) if m.read([], profiling=False).uuid == ours)
    stop = threading.Event()
    threading.Thread(target=keep_busy).start()
    try:
        for _ in "ab":
            time.sleep(2)  # Samples are late, and can be a second apart.
            tell(to_builtins(meter.read(NVML_FIELDS, profiling=True)))
    finally:
        stop.set()
"""
BOUNDS = {
    100: (100, 4000),  # SM clock, MHz
    101: (100, 20000),  # memory clock
    150: (5, 105),  # temperature
    155: (5, 1500),  # power, W
    160: (20, 1500),  # power limit
    203: (80, 100),  # utilisation
    250: (2048, 2**20),  # memory, MiB
    252: (1024, 4096),  # used
}
# One thread of integer work keeps the engine busy, and next to nothing else.
GPM_BOUNDS = {1001: (0.8, 1.01), 1002: (0.001, 0.1), 1004: (0, 0.01), 1006: (0, 0.01), 1009: (0, 10**9)}


def test_a_running_kernel_shows_in_plausible_figures(lab):
    job = lab.spawn(python(SCRIPT))
    before, gpu = job.hear(), job.hear()
    fields = {int(id): value for id, value in gpu["fields"].items()}
    hopper = fields[63] >> 16 == 9
    for id, (least, most) in (BOUNDS | (GPM_BOUNDS if hopper else {})).items():
        assert least <= fields[id] <= most, id
    assert [id for id, value in fields.items() if value == "failed"] == []
    assert abs(fields[250] - fields[251] - fields[252] - fields[253]) <= 3
    if fields[156] != "not_supported":
        assert 0.5 < (fields[156] - before["fields"]["156"]) / 2000 / fields[155] < 2
    if gpu["processes"]:  # A container may be shown none, and knows its own by another id.
        busiest = max(gpu["processes"], key=lambda process: process["memory_bytes"])
        assert busiest["memory_bytes"] >= 2**30
        assert busiest["busy_ratio"] > 0.7
