"""One run: churn, faults, quiet points and the verdict."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from math import inf
from typing import NamedTuple

from benchmarks.faults import faults, tenants
from benchmarks.faults.audit.coverage import by_the_churn, of_resizes, under_dra, untested
from benchmarks.faults.audit.recalls import unjust_recalls
from benchmarks.faults.audit.replay import Audit
from benchmarks.faults.audit.victims import unjust_evictions
from benchmarks.faults.calls import UNANSWERED
from benchmarks.faults.churn import Churn
from benchmarks.faults.dra_node import Killer
from benchmarks.faults.history import History
from benchmarks.faults.quiet import QuietPoints
from benchmarks.faults.replicas import Replicas
from benchmarks.faults.resizing.agent import StandInAgent
from benchmarks.faults.resizing.owners import Owners
from benchmarks.faults.resizing.programs import Programs
from benchmarks.faults.workload import DRA_MIG, FAKE, FAKE_MIG, add_nodes, real_devices
from tests.cluster.daemon import RUNNING
from tests.cluster.dra import DRA_NODE
from tests.cluster.worker import NODE
from tests.helpers import eventually

# Longer than a run, so that the scheduler can't tidy away a gang that it has bound in part.
_NO_GANG_TIMEOUT = {"gangTimeoutSeconds": 86400}


class Size(NamedTuple):
    pods: int  # at least
    steps: tuple
    fleet: tuple  # a (model, count) for each node with no kubelet
    pods_per_device: dict  # by pool
    life_s: dict  # by pool
    election: dict  # overrides kube-scheduler's timings
    queue: dict  # the scheduler's settings under aliquot.queue
    patience_s: float  # after which a pending pod's author gives up
    urgent_share: float
    largest_gang: int
    budget_keeps: int  # its minAvailable
    lost_replies: int
    peace_s: tuple  # from when the DRA driver is registered again until the next kill, at least and at most
    forced_share: float  # of the DRA node's pods, which are deleted by force
    whim_s: tuple  # between two things that a pod's program or its owner does, at least and at most
    stand_in_peace_s: tuple  # from the stand-in agent's start until it is due to be killed
    scenes: int  # in which borrowers are evicted from a device at rest
    thorough: bool  # a quiet point after every step, and every device filled whole at the end


FULL = Size(
    pods=2000,
    steps=faults.ONE_BY_ONE,
    fleet=(("A100", 8), ("A100", 8), ("A10", 4), ("A10", 4), ("Ascend910B3", 8), ("Ascend910B2", 4), ("Ascend310P", 4)),
    pods_per_device={FAKE: 4, NODE: 3, FAKE_MIG: 4, DRA_NODE: 2, DRA_MIG: 5},
    life_s={FAKE: (1, 10), NODE: (2, 12), FAKE_MIG: (1, 10), DRA_NODE: (1, 8), DRA_MIG: (1, 8)},
    election={},
    queue={"earmarkAfterSeconds": 10, "keepRoomSeconds": 5, **_NO_GANG_TIMEOUT},
    patience_s=45,
    urgent_share=0.08,
    largest_gang=6,
    budget_keeps=5,
    lost_replies=10,
    peace_s=(0.5, 5),
    forced_share=0.2,
    whim_s=(0.5, 5),
    stand_in_peace_s=(1, 15),
    scenes=8,
    thorough=True,
)
SHORT = Size(
    pods=40,
    steps=faults.PAIRED,
    fleet=(("A100", 2), ("A10", 2), ("Ascend910B3", 2), ("Ascend310P", 2)),
    pods_per_device={FAKE: 4, NODE: 1, FAKE_MIG: 2, DRA_NODE: 1, DRA_MIG: 2},
    life_s={FAKE: (1, 14), NODE: (1, 8), FAKE_MIG: (1, 8), DRA_NODE: (1, 5), DRA_MIG: (1, 5)},
    election={"leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "500ms"},
    queue={"earmarkAfterSeconds": 5, "keepRoomSeconds": 2, **_NO_GANG_TIMEOUT},
    patience_s=15,
    urgent_share=0.1,
    largest_gang=3,
    budget_keeps=1,
    lost_replies=1,
    peace_s=(1, 4),
    forced_share=0,
    whim_s=(0.5, 3),
    stand_in_peace_s=(1, 5),
    scenes=1,
    thorough=False,
)


class Run:
    def __init__(self, cluster, size, seed, dra=None):
        """`dra` is the cluster's DraCluster, turned on and with both nodes open, for a run that mixes the hand-offs."""
        self.cluster, self.size, self._seed, self.dra = cluster, size, seed, dra
        self.problems = []
        self.outages = []

    def go(self, say=print):
        cluster, size, began = self.cluster, self.size, time.monotonic()
        devices = real_devices(cluster, self.dra) + add_nodes(cluster, size.fleet, with_dra=bool(self.dra))
        tenancy = tenants.tenancy_for([device for device in devices if device.pool in (FAKE, NODE)])
        self.audit = Audit(devices, tenancy, DRA_NODE if self.dra else None)
        with ExitStack() as stack:
            self._controller = stack.enter_context(tenants.installed(cluster.admin, tenancy, size.budget_keeps))
            settings_file = tenants.settings_file(tenancy, size.queue)
            self.replicas = stack.enter_context(closing(Replicas(cluster, size.election, settings_file)))
            self.history = stack.enter_context(closing(History(self.audit)))
            self.programs = stack.enter_context(closing(Programs(self, devices)))
            self.stand_in = stack.enter_context(closing(StandInAgent(self.programs.folder, size, self._seed)))
            churn = Churn(cluster, self.audit, self.history, self.programs, size, self._seed)
            self.churn = stack.enter_context(closing(churn))
            self.owners = stack.enter_context(closing(Owners(self, self._seed)))
            self.quiet = QuietPoints(self, self._seed)
            self.first_bind(began)
            self.killer = stack.enter_context(closing(Killer(self, self._seed))) if self.dra else None
            for number, step in enumerate(size.steps, 1):
                due, last = size.pods * number // len(size.steps), number == len(size.steps)
                self.until(lambda due=due: self.churn.created >= due, timeout_s=900)
                self.until(self.churn.keep_half)
                self.audit.faults.append([time.monotonic(), inf])
                with ThreadPoolExecutor() as pool:
                    for fault, proof in zip(step, pool.map(lambda fault: fault(self), step), strict=True):
                        say(f"{time.monotonic() - began:4.0f} s  {fault.__name__.replace('_', ' ')}: {proof}")
                self.audit.faults[-1][1] = time.monotonic()
                self.churn.kept = frozenset()
                if last:
                    self._churn_until_covered(lambda text: say(f"{time.monotonic() - began:4.0f} s  {text}"))
                if size.thorough or last:
                    known = len(self.problems)
                    self._take_violations()
                    self.quiet.look(f"after {step[-1].__name__}")
                    say(f"{time.monotonic() - began:4.0f} s  quiet point: {len(self.problems)} violations so far")
                    for problem in self.problems[known:]:
                        say(f"        {time.strftime('%X')} {problem}")
                self.churn.paused = last
            self.quiet.drain()
            self._verdict()
        say(f"{time.monotonic() - began:4.0f} s  done")
        return self

    def check(self):
        """Raise if one of the run's threads has ended, or a process that it can't go on without."""
        for part in (self.churn, self.programs, self.owners, self.stand_in, self.replicas):
            part.check()

    def until(self, probe, timeout_s=180):
        return eventually(lambda: self.check() or probe(), timeout_s, UNANSWERED)

    def first_bind(self, since):
        return self.until(lambda: next((at for at in self.history.binds_at if at > since), None))

    def _churn_until_covered(self, say):
        """A short run may not have met every case yet. If it never does, the verdict says so."""
        said = []

        def is_covered():
            with self.history.lock:
                lacks = [lack for lack, has in self._coverage().items() if not has]
            if lacks and lacks not in said:
                said.append(lacks)
                say(f"so far, {'; '.join(lacks)}")
            return not lacks

        with suppress(AssertionError):
            self.until(is_covered)

    def _coverage(self):
        happened = by_the_churn(self.audit) | of_resizes(self.audit, self.stand_in.kills())
        if self.dra:
            happened |= under_dra(self.audit, self.killer.kills, self.killer.bound_while_down)
        return happened

    def _take_violations(self):
        with self.history.lock:
            self.problems += self.audit.violations
            self.audit.violations.clear()

    def _verdict(self):
        self._take_violations()
        with self.history.lock:
            self.problems += self.audit.in_force.judge_sightings(self.audit, inf)
            self.problems += self.audit.in_force.judge_allocations(self.audit)
            self.problems += unjust_evictions(self.audit)
            self.problems += unjust_recalls(self.audit)
            self.problems += untested(self._coverage(), self.quiet.left_pending, self.quiet.reclaimed)
            self.refused_in_outage, others = self.audit.refusals(self.outages)
        self.problems += [f"the kubelet failed {name}: {why}" for name, why in others.items()]
        daemons = [self.cluster.agent, self._controller, *(replica.extender for replica in self.replicas.all)]
        daemons.append(self.stand_in.daemon)
        if self.dra:
            daemons += [self.dra.agent, RUNNING["claim-controllers"]]
        for daemon in daemons:
            if daemon.process.poll() is not None:
                self.problems.append(f"{daemon.log_path.stem} exited: {daemon.log[-1000:]}")
            elif traceback := daemon.log.partition("Traceback")[2]:
                self.problems.append(f"{daemon.log_path.stem} logged a traceback {traceback[:2000]}")
