"""Two generated hours of a pod that asks for too much, in a real Prometheus."""

import subprocess
import time

from tests.cluster.daemon import Daemon
from tests.cluster.prometheus import written
from tests.exporter import free_port

AUTO = {"aliquot.io/right-size": "auto"}
MIB = 2**20


def backfilled(folder, device, host="127.0.0.1"):
    """Return a Prometheus by which serve-0 has used 3000 of its 20480 MiB, and 40 of its 45%, and its address."""
    labels = {"UUID": device["id"], "modelName": "A100", "namespace": "default", "pod": "serve-0", "container": "main"}
    figures = {"memory_limit_bytes": 20480 * MIB, "memory_used_bytes": 3000 * MIB}
    figures |= {"compute_limit_ratio": 0.45, "compute_used_ratio": 0.4}
    now = int(time.time())
    lines = []
    for family, value in figures.items():
        series = written(f"aliquot_slice_{family}", labels).replace(", ", ",")
        lines += [f"{series} {value} {moment}" for moment in range(now - 7200, now, 30)]
    (folder / "use.txt").write_text("\n".join([*lines, "# EOF\n"]))
    (folder / "config.yaml").write_text("{}")
    backfill = "promtool tsdb create-blocks-from --max-block-duration=1000h openmetrics use.txt data"
    subprocess.run(backfill.split(), cwd=folder, check=True, capture_output=True)
    address = f"{host}:{free_port()}"
    flags = (f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data")
    return Daemon(f"prometheus-{folder.name}", "prometheus", *flags, f"--web.listen-address={address}"), address
