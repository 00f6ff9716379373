"""An object that can't be decoded affects no other in its list or watch."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp
import msgspec
from aiohttp import web

from aliquot.kube.client.api import Api
from aliquot.kube.client.replies import decode_object
from aliquot.kube.client.watch import Mirror
from aliquot.kube.objects.held import held_grants
from aliquot.podspec.pod import Container, EnvVar, FieldRef, Metadata, Pod, PodSpec, ValueSource
from tests.helpers import gpu, pod
from tests.kube.server.bad_requests import served
from tests.kube.world import READER


def odd_pods(prefix):
    def text(name, **metadata):
        manifest = pod(gpu(), name=prefix + name)
        manifest["metadata"] |= {"resourceVersion": "2", **metadata}
        return json.dumps(manifest)

    return [
        text("deep", labels={"a": '"}]\\'}, managedFields="HERE").replace(
            '"HERE"', '{"f:[":' * 9000 + "1" + "}" * 9000
        ),
        text("mistyped", annotations={"grant.aliquot.io/main": 7}, labels=[]),
        json.dumps({"metadata": {"name": "no-spec", "resourceVersion": "2"}}),
        "7",
        text("plain"),
    ]


def test_odd_pods_are_read_as_far_as_they_can_be(caplog):
    async def pods(request):
        if "watch" not in request.query:
            return web.Response(text=f'{{"metadata": {{"resourceVersion": "1"}}, "items": [{",".join(odd_pods(""))}]}}')
        return web.Response(text="".join(f'{{"type": "ADDED", "object": {item}}}\n' for item in odd_pods("new-")))

    async def follow(port):
        mirror = Mirror(Pod, lambda pod: pod.metadata.name)
        async with aiohttp.ClientSession() as session, asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            access = SimpleNamespace(url=f"http://127.0.0.1:{port}", session=session, proxy=None, tls_server_name=None)
            access.headers = lambda: asyncio.sleep(0, {})
            watching = tasks.create_task(mirror.run(Api(access), "/pods"))
            while "new-plain" not in mirror.objects:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            watching.cancel()
        return mirror.objects

    app = web.Application()
    app.router.add_get("/pods", pods)
    with served(app) as port:
        seen = asyncio.run(follow(port))
    assert set(seen) == {prefix + name for prefix in ("", "new-") for name in ("deep", "mistyped", "plain")}
    assert seen["deep"].metadata.labels == seen["new-deep"].metadata.labels == {"a": '"}]\\'}
    assert held_grants(seen["mistyped"], READER) is None  # So its node is closed, and not overcommitted.
    assert "ignoring no-spec" in caplog.text


def test_only_the_innermost_bad_field_or_element_is_left_out():
    variables = [{"name": "KEPT", "valueFrom": {"fieldRef": {"fieldPath": 7}}}, {"value": "nameless"}, *[7] * 30]
    spec = {"nodeName": "n", "priority": "high", "containers": [{"name": "main", "env": variables}]}
    metadata = {"name": "odd", "labels": {"good": "yes", "bad": 7}}

    read = decode_object(msgspec.Raw(json.dumps({"metadata": metadata, "spec": spec})), Pod)

    kept = EnvVar("KEPT", value_from=ValueSource(FieldRef()))
    assert read == Pod(PodSpec((Container("main", env=(kept,)),), node_name="n"), Metadata(name="odd"))
