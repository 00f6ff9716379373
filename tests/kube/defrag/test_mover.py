"""Pods that change between the plan and their eviction."""

import asyncio
from unittest.mock import AsyncMock

import msgspec
import pytest

from aliquot.kube.defrag.holding import NodeRecords
from aliquot.kube.defrag.mover import Mover
from aliquot.kube.defrag.planner import plan_room_for
from tests.kube.defrag.moves import MovingWorld, node, replica

CHANGES = {
    "opts out": ({"annotations": {"aliquot.io/movable": "false"}}, 'only "true" opts in'),
    "drops its annotation": ({"annotations": {}}, "has not opted in"),
    "is orphaned": ({"ownerReferences": []}, "lost the controller"),
    "is adopted": ({"ownerReferences": [{"kind": "Job", "uid": "other", "controller": True}]}, "lost the controller"),
    "is replaced": ({"uid": "another"}, "been deleted"),
    "is terminating": ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, "been deleted"),
}


class Moves:
    """A plan that moves two pods for the pod "train", and the API server that it is applied to."""

    def __init__(self, monkeypatch):
        world = MovingWorld(node("a"), node("b"))
        for name in ("one", "two"):
            world.run(replica(name, 4000), "a")
        world.run(replica("fixed", 4000, annotations={}), "b")
        world.create(replica("train", 16000, owner=None))
        cluster = world.cluster()
        _, plan, waiting = plan_room_for(cluster, "team/train")
        self.order = [move.job.id for move in plan.moves]
        self.pods = msgspec.to_builtins(cluster.pods)
        self.evicted = []
        self.held_on = set()
        self.while_confirming = self.after_eviction = lambda: None
        self._mover = Mover(self, cluster, plan, waiting, say=lambda _: None)
        monkeypatch.setattr(NodeRecords, "wait_until_held", AsyncMock(side_effect=lambda _: self.while_confirming()))
        monkeypatch.setattr(Mover, "_wait", AsyncMock(return_value=[]))

    def apply(self):
        return asyncio.run(self._mover.run(timeout_s=3600))

    async def get(self, path, shape, query):
        page = {"metadata": {}, "items": list(self.pods.values())}
        return msgspec.json.decode(msgspec.json.encode(page), type=shape)

    async def patch(self, path, body, shape):
        (record,) = body["metadata"]["annotations"].values()
        if record:
            self.held_on.add(path)
        else:
            self.held_on.remove(path)

    async def post(self, path, body, timeout_s):
        if not body["deleteOptions"]["dryRun"]:
            self.evicted.append(body["metadata"]["name"])
            self.after_eviction()


@pytest.fixture
def moves(monkeypatch):
    return Moves(monkeypatch)


def test_pods_whose_changes_do_not_matter_are_evicted(moves):
    moves.while_confirming = lambda: moves.pods["one"]["metadata"].update(resourceVersion="9", labels={"new": "label"})
    assert (moves.apply().done, moves.evicted) == (True, moves.order)


@pytest.mark.parametrize("name", ["one", "two"])
@pytest.mark.parametrize("change", CHANGES)
def test_nobody_is_evicted_if_a_pod_changes_while_the_holds_are_confirmed(moves, change, name):
    metadata, reason = CHANGES[change]
    moves.while_confirming = lambda: moves.pods[name]["metadata"].update(metadata)
    applied = moves.apply()
    assert (applied.done, moves.evicted, moves.held_on) == (False, [], set())
    assert applied.reason.startswith(f"nothing was evicted: team/{name} ")
    assert reason in applied.reason


def test_a_pod_that_opts_out_while_another_is_evicted_stays(moves):
    first, second = moves.order
    moves.after_eviction = lambda: moves.pods[second]["metadata"].update(annotations={})
    assert (moves.apply().done, moves.evicted) == (False, [first])


@pytest.mark.parametrize(
    "change",
    [lambda pods: pods.pop("train"), lambda pods: pods["train"]["spec"].update(nodeName="c")],
    ids=["deleted", "bound"],
)
def test_nobody_is_evicted_for_a_pod_that_no_longer_waits(moves, change):
    moves.while_confirming = lambda: change(moves.pods)
    assert moves.apply().reason.startswith("nothing was evicted: team/train has ")
    assert moves.evicted == []
