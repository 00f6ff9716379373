"""A week of use in three clusters, made so that the right advice is known."""

from collections import defaultdict

from tests.cluster.prometheus import SCRAPERS_OWN, as_scraped, written

END, HOUR, WEEK, MIB = 1_767_225_600, 3600, 7 * 86400, 2**20
A100, NPU = "NVIDIA A100-SXM4-80GB", "910B3-Ascend-V1"


def spike(usual, once):
    """In one sample, which shares its five minutes with a usual one."""
    return lambda time: once if time == 100 * HOUR + 10 else usual


# pod, device, (memory limit, cap), memory, compute, (from, until)
SLICES = [
    *[
        (f"web-5d8f7c9b6d-x7k2{c}", f"GPU-{n // 2}", (40960, 50), 4000, 12, (0, 80 * HOUR))
        for n, c in enumerate("bcdf")
    ],
    *[
        (f"web-7fb96c846b-q4z8{c}", f"GPU-{n // 2}", (40960, 50), 5000, 15, (80 * HOUR, WEEK))
        for n, c in enumerate("bcdf")
    ],
    ("spiky-0", "GPU-2", (40960, 50), spike(2000, 20000), spike(10, 50), (0, WEEK)),
    ("full-0", "GPU-2", (10240, 20), 10100, 5, (0, WEEK)),
    ("new-0", "GPU-2", (10240, 10), 100, 1, (WEEK - 2 * HOUR, WEEK)),
    ("hidden-0", "GPU-2", (10240, 10), None, None, (0, WEEK)),
    ("notebook-0", "GPU-3", (81920, 100), 1000, 0, (0, WEEK)),
    *[(f"asr-{n}", f"NPU-{n}", (65536, 100), 9000, 1, (0, WEEK)) for n in range(2)],
    ("vnpu-0", "NPU-2", (32768, 50), 2000, None, (0, WEEK)),
]
WHOLE = [
    *[(f"api-6c5f8b7d9f-m2n4{c}", f"GPU-w{n}", 7000, 20, (0, WEEK)) for n, c in enumerate("bcd")],
    ("train-0", "GPU-w3", 30000, 98, (0, WEEK)),
    *[
        (f"nightly-2945{n}840-q4z8n", "GPU-w4", 3000, 15, (24 * n * HOUR + HOUR, 24 * n * HOUR + 2 * HOUR))
        for n in range(7)
    ],
    (None, "GPU-w5", 0, 0, (0, WEEK)),
]


def openmetrics():
    families = defaultdict(list)

    def add(name, labels, value, span, scale=1):
        if value is not None:
            series, times = (
                written(name, labels).replace(", ", ","),
                range(span[0] + 10, span[1], 150 if callable(value) else 300),
            )
            families[name] += (
                f"{series} {scale * (value(t) if callable(value) else value)} {END - WEEK + t}" for t in times
            )

    def labelled(target, device, pod=None):
        owner = {"namespace": "research", "pod": pod, "container": "main"} if pod else {}
        return as_scraped(
            {"UUID": device, "modelName": A100 if "GPU" in device else NPU, "Hostname": "node", **owner}, target
        )

    for cluster, own in (("plain", {}), ("exported", SCRAPERS_OWN)):
        target = {"cluster": cluster, "job": cluster, **own}
        for pod, device, (limit, cap), memory, compute, span in SLICES:
            labels = labelled(target, device, pod)
            for name, value, scale in (
                ("memory_limit_bytes", limit, MIB),
                ("memory_used_bytes", memory, MIB),
                ("compute_limit_ratio", cap, 0.01),
                ("compute_used_ratio", compute, 0.01),
            ):
                add(f"aliquot_slice_{name}", labels, value, span, scale)
        # As the exporter does, it names a device's only holder. That must not count a second time.
        add("DCGM_FI_DEV_FB_USED", labelled(target, "GPU-3", "notebook-0"), 1000, (0, WEEK))
        add("DCGM_FI_DEV_FB_FREE", labelled(target, "GPU-3", "notebook-0"), 80920, (0, WEEK))
        for n in range(3):
            for name in ("USED", "FREE"):
                add(f"DCGM_FI_DEV_FB_{name}", labelled(target, f"GPU-{n}"), 40960, (0, HOUR))
    for pod, device, memory, compute, span in WHOLE:
        labels = labelled({"cluster": "dcgm", "job": "dcgm", **SCRAPERS_OWN}, device, pod)
        for name, value in (("FB_USED", memory), ("FB_FREE", 81920 - memory), ("GPU_UTIL", compute)):
            add(f"DCGM_FI_DEV_{name}", labels, value, span)
    return "".join(f"# TYPE {name} gauge\n" + "\n".join(lines) + "\n" for name, lines in families.items()) + "# EOF\n"
