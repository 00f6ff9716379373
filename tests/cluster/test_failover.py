"""A standby takes over from a leader whose last bind it has not seen."""

import signal
from contextlib import closing

from benchmarks.faults.replicas import Replicas
from benchmarks.faults.run import SHORT
from tests.cluster.test_scheduling import FAKE, node
from tests.helpers import eventually, gpu


def test_a_standby_with_a_late_watch_does_not_give_away_the_last_leaders_gpu(cluster):
    cluster.add_nodes([node("only")])
    with closing(Replicas(cluster, SHORT.election)) as replicas:
        leader = eventually(replicas.leader, ignoring=Exception)
        (standby,) = (replica for replica in replicas.all if replica is not leader)
        eventually(lambda: "standing by" in standby.extender.log)
        cluster.proxy.watch_delay_s = 600
        cluster.create("first", gpu(), nodeSelector=FAKE)
        assert cluster.bound("first") == "only"

        leader.serving = False
        leader.kube_scheduler.stop(signal.SIGTERM)  # It gives up the Lease at once.
        leader.extender.stop()
        cluster.create("second", gpu(), nodeSelector=FAKE)
        assert "the most free is 0 MiB" in cluster.pending_reason("second")
        cluster.proxy.watch_delay_s = 0
