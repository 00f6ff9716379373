"""kube-scheduler's extender protocol."""

import time
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, field

from aliquot.kube.scheduler.cycle import FilterResult
from aliquot.kube.scheduler.replica import Replica
from aliquot.kube.server.serving import application, json_response, read_json
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError

MAX_NODES = 20_000

_Name = Annotated[str, Meta(max_length=253)]


class Candidates(Struct, rename="pascal"):
    pod: Pod
    # Sent in place of whole nodes because of nodeCacheCapable.
    node_names: Annotated[list[_Name], Meta(max_length=MAX_NODES)]


class _Victim(Struct):
    uid: str = field(name="UID")


class _Victims(Struct, rename="pascal"):
    pods: list[_Victim] | None = None


class _Preemption(Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: Annotated[dict[_Name, _Victims], Meta(max_length=MAX_NODES)]


class _Bind(Struct, rename="pascal"):
    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    pod_uid: _Name = field(name="PodUID")


def filter_reply(verdict: FilterResult) -> web.Response:
    nodes = list(dict.fromkeys(verdict.nodes))
    # Unresolvable, or kube-scheduler would look for pods to preempt by CPU and memory alone.
    return json_response({"NodeNames": nodes, "FailedAndUnresolvableNodes": verdict.refused})


def extender_app(replica: Replica) -> web.Application:
    async def filter(request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        try:
            scheduler = await replica.deciding()
        except AliquotError as error:
            return json_response({"Error": str(error)})
        with replica.metrics.decision_s.time():
            verdict = scheduler.bookings.filter(asked.pod, asked.node_names, time.monotonic())
        return filter_reply(verdict)

    async def prioritize(request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        leader = replica.leader
        favourite = leader and leader.bookings.favourite(asked.pod.metadata.uid, asked.node_names)
        # The least score there is: enough to break a tie, and no match for the pod's own preferences.
        return json_response([{"Host": favourite, "Score": 1}] if favourite else [])

    async def preempt(request: web.Request) -> web.Response:
        """kube-scheduler would delete these pods for their CPU or memory, not knowing whether a device is to be had."""
        asked = await read_json(request, _Preemption)
        if leader := replica.leader:
            found = asked.node_name_to_meta_victims
            offers = {node: frozenset(pod.uid for pod in victims.pods or ()) for node, victims in found.items()}
            leader.bookings.offer(asked.pod, offers, time.monotonic())
        return json_response({"NodeNameToMetaVictims": {}})

    async def bind(request: web.Request) -> web.Response:
        asked = await read_json(request, _Bind)
        try:
            scheduler = await replica.deciding()
            await scheduler.binder.bind(asked.pod_namespace, asked.pod_name, asked.pod_uid, asked.node)
        except AliquotError as error:
            return json_response({"Error": str(error)})
        return json_response({})

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if replica.leader else web.Response(status=503, text="not deciding\n")

    app = application()
    app.add_routes(
        [
            web.post("/filter", filter),
            web.post("/prioritize", prioritize),
            web.post("/preempt", preempt),
            web.post("/bind", bind),
            web.get("/readyz", readiness),
        ]
    )
    return app
