"""The exporter on a real Slurm node."""

import os
import signal
import sys

from aliquot.drivers.procfs import user_name
from tests.cluster.daemon import Daemon
from tests.exporter import Scraper, free_port
from tests.helpers import ALIQUOT

USED, BUSY = "aliquot_slice_memory_used_bytes", "aliquot_slice_compute_used_ratio"
IDLE, BURNING = "import signal; signal.pause()", "burn = burner()\nwhile True: burn(10**7); cu.cuCtxSynchronize()"


def test_jobs_that_share_a_gpu_as_shards_each_have_their_own_figures(slurm):
    def submit(mib, work, gres):
        script = f"from tests.cuda import *\nstart(); allocate({mib})\n{work}"
        return slurm.submit(f"exec {sys.executable} -c '{script}'", f"--gres={gres}", "--mem=500")

    whole, idle, busy = submit(500, IDLE, "gpu:1"), submit(1000, IDLE, "shard:2"), submit(3000, BURNING, "shard:2")
    port = free_port()
    exporter = Scraper(port)
    command = (ALIQUOT, "exporter", "-a", f"127.0.0.1:{port}", "-c", "500")
    daemon = Daemon("aliquot-exporter-slurm", *command, env=slurm.machine.environment({}))
    try:
        now = exporter.until(
            lambda now: (
                sum(s.value > 500 * 2**20 for s in now.all(USED)) == 3 and (now.value(BUSY, job_id=busy) or 0) > 0.5
            )
        )
        assert now.value(USED, job_id=busy) - now.value(USED, job_id=idle) == 2000 * 2**20
        assert now.value(BUSY, job_id=idle, hpc_job=idle, user=user_name(os.getuid())) == 0
        owners = {s.labels.get("hpc_job") or s.labels["container"] for s in now.all("DCGM_FI_DEV_FB_USED")}
        assert owners == {whole, "(shared)"}

        slurm.run("scancel", busy)
        now = exporter.until(lambda now: not now.all(USED, job_id=busy))
        assert {s.labels["hpc_job"] for s in now.all("DCGM_FI_DEV_FB_USED")} == {whole, idle}
    finally:
        daemon.stop(signal.SIGTERM)
