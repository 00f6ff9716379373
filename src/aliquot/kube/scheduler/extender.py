"""kube-scheduler's extender protocol."""

import asyncio
import time
from itertools import repeat
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, field

from aliquot.kube.scheduler.cycle import FilterResult
from aliquot.kube.scheduler.ranking import Ranker, Ranking
from aliquot.kube.scheduler.replica import Replica
from aliquot.kube.server.serving import application, json_response, read_json
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError

MAX_NODES = 20_000
_POLL_S = 0.001

_Name = Annotated[str, Meta(max_length=253)]


class ExtenderArgs(Struct, rename="pascal"):
    """The body of a filter, rank or prioritize call."""

    pod: Pod
    # Sent in place of whole nodes because of nodeCacheCapable.
    node_names: Annotated[list[_Name], Meta(max_length=MAX_NODES)]


class _HostPriority(Struct, rename="pascal", gc=False):
    host: str
    score: int


class _MetaPod(Struct):
    uid: str = field(name="UID")


class _MetaVictims(Struct, rename="pascal"):
    pods: list[_MetaPod] | None = None

    def uids(self) -> frozenset[str]:
        return frozenset(pod.uid for pod in self.pods or ())


class _PreemptionArgs(Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: Annotated[dict[_Name, _MetaVictims], Meta(max_length=MAX_NODES)]


class _BindingArgs(Struct, rename="pascal"):
    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    pod_uid: _Name = field(name="PodUID")


def filter_reply(result: FilterResult) -> web.Response:
    nodes = list(dict.fromkeys(result.nodes))
    # Unresolvable, or kube-scheduler would look for pods to preempt by CPU and memory alone.
    return json_response({"NodeNames": nodes, "FailedAndUnresolvableNodes": result.refused})


def rank_reply(ranking: Ranking) -> web.Response:
    count = len(ranking.then)
    first = map(_HostPriority, ranking.first, repeat(count + 1))
    then = map(_HostPriority, ranking.then, range(count, 0, -1))
    return json_response([*first, *then])


async def _wait_for_last_choice(ranker: Ranker) -> None:
    # A bind, the watch or a pod's deletion may end the wait, and it seldom lasts more than a few turns.
    while ranker.awaits_choice(time.monotonic()):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_S)


def extender_app(replica: Replica) -> web.Application:
    async def filter(request: web.Request) -> web.Response:
        args = await read_json(request, ExtenderArgs)
        try:
            scheduler = await replica.wait_for_leader()
        except AliquotError as error:
            return json_response({"Error": str(error)})
        await _wait_for_last_choice(scheduler.cycle.ranker)
        with replica.metrics.decision_s.time():
            result = scheduler.cycle.filter(args.pod, args.node_names, time.monotonic())
        return filter_reply(result)

    async def rank(request: web.Request) -> web.Response:
        args = await read_json(request, ExtenderArgs)
        if replica.leader is None:
            return rank_reply(Ranking())  # A CPU pod is better placed by kube-scheduler alone than kept waiting.
        ranker = replica.leader.cycle.ranker
        if not ranker.is_latest(args.pod):
            await _wait_for_last_choice(ranker)
        return rank_reply(ranker.rank(args.pod, args.node_names, time.monotonic()))

    async def prioritize(request: web.Request) -> web.Response:
        """For the configuration that earlier releases wrote, under which a ranking would outweigh the preferences."""
        args = await read_json(request, ExtenderArgs)
        if replica.leader is None:
            return json_response([])
        best = replica.leader.cycle.prioritize(args.pod.metadata.uid, args.node_names)
        if best is None:
            return json_response([])
        # The least score there is: enough to break a tie, and no match for the pod's own preferences.
        return json_response([{"Host": best, "Score": 1}])

    async def preempt(request: web.Request) -> web.Response:
        args = await read_json(request, _PreemptionArgs)
        if leader := replica.leader:
            proposals = {node: victims.uids() for node, victims in args.node_name_to_meta_victims.items()}
            leader.cycle.preempt(args.pod, proposals, time.monotonic())
        # kube-scheduler gets no node back. It would delete pods for their CPU or memory, even with no device to be had.
        return json_response({"NodeNameToMetaVictims": {}})

    async def bind(request: web.Request) -> web.Response:
        args = await read_json(request, _BindingArgs)
        try:
            scheduler = await replica.wait_for_leader()
            await scheduler.binder.bind(args.pod_namespace, args.pod_name, args.pod_uid, args.node)
        except AliquotError as error:
            return json_response({"Error": str(error)})
        return json_response({})

    async def readiness(_: web.Request) -> web.Response:
        if replica.leader:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not deciding\n")

    app = application()
    app.add_routes(
        [
            web.post("/filter", filter),
            web.post("/rank", rank),
            web.post("/prioritize", prioritize),
            web.post("/preempt", preempt),
            web.post("/bind", bind),
            web.get("/readyz", readiness),
        ]
    )
    return app
