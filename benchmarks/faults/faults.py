"""The faults. Each waits for proof that it happened and that pods are bound again, and returns that in words."""

import json
import time
from collections import Counter
from itertools import chain

from benchmarks.faults.history import revision
from benchmarks.faults.workload import has_kubelet
from tests.cluster.control_plane import Client, RefusedError
from tests.cluster.daemon import RUNNING
from tests.cluster.worker import NODE


def kill_the_leader(run):
    old = run.until(run.replicas.leader)
    with run.replicas.down(old, killed=old.parts):
        return _failover(run, old)[0]


def freeze_the_leader(run):
    return _depose(run, lambda old: {"frozen": old.parts})


def freeze_its_extender_and_kill_its_kube_scheduler(run):
    return _depose(run, lambda old: {"frozen": [old.extender], "killed": [old.kube_scheduler]})


def freeze_its_extender(run):
    """Its kube-scheduler goes on renewing the Lease, so nobody takes over. Its binds land, and it never hears."""
    leader, lease_s = _stall_binds(run), run.until(run.replicas.lease)["leaseDurationSeconds"]
    with run.replicas.down(leader, frozen=[leader.extender]):
        run.cluster.proxy.stalling = False
        outcomes = _deliver(run)
        time.sleep(lease_s + 1)
        resumed = time.monotonic()
    first_s = run.first_bind(resumed) - resumed
    return f"frozen {lease_s + 1} s; binds in flight: {_counted(outcomes)}; first bind {first_s:.1f} s after resuming"


def restart_the_api_server(run):
    began = time.monotonic()
    RUNNING["kube-apiserver"].restart()
    run.until(lambda: run.cluster.admin.get("/livez") == "ok")
    back = time.monotonic()
    return f"back after {back - began:.1f} s; first bind after {run.first_bind(back) - began:.1f} s"


def restart_the_agent(run):
    return _restart_on_node(run, run.cluster.agent)


def restart_the_kubelet(run):
    return _restart_on_node(run, run.cluster.kubelet)


def expire_watches(run):
    proxy = run.cluster.proxy
    proxy.expire_watches()
    run.until(lambda: proxy.refused_watches.count("/api/v1/pods") >= 2 and "/api/v1/nodes" in proxy.refused_watches)
    proxy.watches_expired = False
    run.first_bind(time.monotonic())
    return f"{len(proxy.refused_watches)} watches answered with 410"


def lose_replies(run):
    proxy = run.cluster.proxy
    proxy.watch_delay_s = 1  # Or the watch would tell the scheduler before it missed the reply.
    proxy.on_step = "lose reply"

    def enough():
        has_binds = proxy.lost_replies.count(201) >= run.size.lost_replies
        proxy.next_bind = None if has_binds else "lose reply"
        return has_binds and proxy.lost_step_replies.count(200) >= run.size.lost_replies

    run.until(enough)
    proxy.on_step, proxy.watch_delay_s = None, 0
    run.first_bind(time.monotonic())
    binds, steps = proxy.lost_replies.count(201), proxy.lost_step_replies.count(200)
    return f"replies dropped after the write had succeeded: {binds} to binds, and {steps} to resizes"


def _failover(run, old):
    """Returns the proof, and when the Lease was seen to have moved."""
    began, last = time.monotonic(), revision()
    run.until(lambda: run.replicas.holder() not in (old, None))
    moved = time.monotonic()
    first_s = run.first_bind(moved) - began
    with run.history.lock:
        inherited = sum(run.audit.bound[name] <= last for name in run.audit.holders())
    proof = f"the Lease moved after {moved - began:.1f} s; first bind after {first_s:.1f} s; {inherited} pods inherited"
    return proof, moved


def _depose(run, how):
    proxy = run.cluster.proxy
    _stall_steps(run)
    old = _stall_binds(run)
    with run.replicas.down(old, **how(old)):
        proxy.stalling, proxy.on_step = False, None
        # A bind of a pod that has gone would be refused whatever the new leader did.
        names = (path.split("/")[-2] for path, *_ in proxy.stalled_binds)
        run.churn.kept |= {name for name in names if not has_kubelet(run.audit.jobs[name])}
        proof, moved = _failover(run, old)
        binds, steps = _deliver(run), [_deliver_step(*step) for step in proxy.stalled_steps]
    run.owners.spared = frozenset()
    if names := _not_voided(run, moved):
        run.problems.append(f"a deposed leader could still have resized {names} when its successor first gave room")
    for sort, outcomes in (("bind", binds), ("resize", steps)):
        if "accepted" in outcomes:
            run.problems.append(f"a deposed leader's {sort} was accepted after its successor had begun to decide")
    return f"{proof}; its binds, delivered then: {_counted(binds)}; its resizes: {_counted(steps)}"


def _stall_steps(run):
    """Returns once the leader has a resize in flight, of a pod that nobody else is about to change."""
    proxy = run.cluster.proxy

    def has_one():
        names = {path.split("/")[-1] for path, *_ in proxy.stalled_steps}
        run.owners.spared = names = frozenset(name for name in names if not has_kubelet(run.audit.jobs[name]))
        run.churn.kept |= names
        return names - run.audit.removed

    run.until(run.replicas.leader)
    proxy.stalled_steps, proxy.on_step = [], "stall"
    run.until(has_one)


def _not_voided(run, moved):
    """The pods with a stalled step that were unchanged when the new leader first bound or resized another.

    Delivering a step afterwards seldom shows that, since the new leader soon serves the request itself.
    """
    audit = run.audit
    with run.history.lock:
        states = [state for pod in audit.sizes.values() for state in pod.states if state.at > moved]
        first = min(state.revision for state in states if state.step or state.revision in audit.bound.values())
        names = set()
        for path, _, body in run.cluster.proxy.stalled_steps:
            name, version = path.split("/")[-1], int(json.loads(body)["metadata"]["resourceVersion"])
            if not any(version < each <= first for each in run.history.revisions[name]):
                names.add(name)
    return sorted(names)


def _stall_binds(run):
    """Returns the leader, once it has a bind in flight."""
    proxy = run.cluster.proxy
    run.until(run.replicas.leader)
    proxy.stalled_binds, proxy.stalling = [], True
    run.until(lambda: proxy.stalled_binds)
    return run.until(run.replicas.holder)


def _deliver(run):
    def outcome(path, token, body):
        # Such a bind is refused whether or not the scheduler has ruled it out.
        pod_name = path.split("/")[-2]
        moot = " (already bound)" if pod_name in run.audit.bound else ""
        try:
            Client(token).post(path, json.loads(body))
        except RefusedError as error:
            return f"refused with {error.status}{moot}"
        return "accepted"

    return [outcome(*bind) for bind in run.cluster.proxy.stalled_binds]


def _deliver_step(path, token, body):
    try:
        Client(token).patch(path, json.loads(body))
    except RefusedError as error:
        return f"refused with {error.status}"
    return "accepted"


def _counted(outcomes):
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())


def _restart_on_node(run, daemon):
    def registrations():
        return run.cluster.agent.log.count("registered ")

    def started_since(first):
        with run.history.lock:
            pods = [pod for name, pod in run.audit.pods.items() if run.audit.bound.get(name, 0) > first]
        return any(pod["spec"]["nodeName"] == NODE and pod["status"]["phase"] == "Running" for pod in pods)

    before, first, began = registrations(), revision(), time.monotonic()
    daemon.restart()
    run.until(lambda: registrations() >= before + 3)
    back_s, registered = time.monotonic() - began, revision()
    run.until(lambda: started_since(registered))
    run.outages.append((first, revision()))
    return f"plugins registered again after {back_s:.1f} s; a new pod ran after {time.monotonic() - began:.1f} s"


# The faults of a step strike together. A change of leader wipes any leak, so those that could leak come last.
PAIRED = (
    (kill_the_leader, restart_the_agent),
    (freeze_the_leader, restart_the_kubelet),
    (restart_the_api_server,),
    (freeze_its_extender,),
    (expire_watches, lose_replies),
)
_DEPOSING = (kill_the_leader, freeze_the_leader, freeze_its_extender_and_kill_its_kube_scheduler)
ONE_BY_ONE = tuple((fault,) for fault in dict.fromkeys(chain(_DEPOSING, *PAIRED)))
