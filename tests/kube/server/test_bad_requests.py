"""Every endpoint refuses what is malformed or oversized, logs no traceback, and goes on serving."""

import asyncio
import json
import logging
from types import SimpleNamespace

import grpc
import pytest

from aliquot.config.config import Config
from aliquot.kube.agent.plugin import Plugin, socket_path
from aliquot.kube.client.kubelet import MESSAGES
from aliquot.kube.scheduler.extender import MAX_NODES, extender_app
from aliquot.kube.scheduler.metrics import Metrics, metrics_app
from aliquot.kube.server import bodies, serving
from aliquot.kube.webhook.webhook import webhook_app
from aliquot.podspec.pod_requests import PodReader
from tests.exporter import start_exporter
from tests.helpers import container, eventually, gpu, pod
from tests.kube.server.bad_requests import BOMB, answer, broken_http, connect, request, send, served
from tests.kube.world import World, node_object

READER = PodReader(Config())


def review(manifest, **fields):
    return json.dumps({"request": {"uid": "u", "object": manifest, **fields}}).encode()


def extender():
    """With a real cache, and an API server that takes every bind."""
    binder = SimpleNamespace(bind=lambda *_: asyncio.sleep(0))
    world = World(node_object("n", "nvidia"))
    leader = SimpleNamespace(cycle=world.cycle, binder=binder)
    metrics = Metrics(lambda: world.cache)
    return extender_app(
        SimpleNamespace(leader=leader, wait_for_leader=lambda: asyncio.sleep(0, leader), metrics=metrics)
    )


def candidates(manifest, nodes=("n",)):
    return json.dumps({"Pod": manifest, "NodeNames": nodes}).encode()


# Each verb's app, and a body that it accepts.
VERBS = {
    "/mutate": (lambda: webhook_app(READER), review(pod(gpu()))),
    "/filter": (extender, candidates(pod(gpu()))),
    "/rank": (extender, candidates(pod({"cpu": 1}))),
    "/prioritize": (extender, candidates(pod(gpu()))),
    "/preempt": (extender, json.dumps({"Pod": pod(gpu()), "NodeNameToMetaVictims": {"n": {"Pods": None}}}).encode()),
    "/bind": (extender, json.dumps({"PodName": "p", "PodNamespace": "default", "PodUID": "u", "Node": "n"}).encode()),
}


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_SECONDS", 600)


@pytest.fixture(autouse=True)
def quiet_log(caplog):
    yield
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture(params=VERBS)
def verb(request):
    make, body = VERBS[request.param]
    with served(make()) as port:
        yield port, request.param, body


@pytest.fixture(scope="module")
def webhook():
    with served(webhook_app(READER)) as port:
        yield lambda body: json.loads(send(port, request("/mutate", body))[1])["response"]


def test_what_is_malformed_or_too_large_is_refused(verb):
    port, path, good = verb
    malformed = [b"", b"null", b"[]", b"{}", b'{"\xff": 1}', good[:17], b'{"x":' * 40_000, b'{"x": "\\ud800"}']
    malformed.append(json.dumps(dict.fromkeys(json.loads(good), 7)).encode())
    size = bodies.MAX_BYTES + 1
    cases = [(400, data) for data in broken_http(path, "POST")] + [(400, request(path, body)) for body in malformed]
    cases += [
        (405, request(path, method="GET")),
        (413, request(path, b"", f"Content-Length: {size}")),
        (413, request(path, b"%x\r\n" % size + b" " * size, "Transfer-Encoding: chunked")),
        (413, request(path, b'{"x": [' + b"[]," * bodies.MAX_VALUES + b"0]," + good[1:].replace(b"uid", b"id"))),
        (415, request(path, BOMB, "Content-Encoding: gzip")),
        (415, request(path, b"x", "Content-Encoding: br")),
        (417, request(path, good, "Expect: more")),
    ]
    for status, data in cases:
        assert send(port, data)[0] == status, data[:200]
    connect(port, request(path, good)[:-5]).close()
    assert send(port, request(path, good))[0] == 200


def test_a_request_that_never_ends_delays_no_other_and_is_dropped(verb, monkeypatch):
    port, path, good = verb
    stalled = [connect(port, request(path, good)[:cut]) for cut in (0, 10, -5) for _ in range(20)]
    assert send(port, request(path, good))[0] == 200
    for connection in stalled:
        connection.close()
    monkeypatch.setattr(bodies, "MAX_SECONDS", 0.05)
    assert send(port, request(path, good)[:-5])[0] == 408


def test_a_connection_that_sends_no_whole_header_is_closed(monkeypatch):
    monkeypatch.setattr(serving, "IDLE_S", 0.5)
    with served(webhook_app(READER)) as port:
        assert send(port, b"") == (None, b"")


def test_large_bodies_share_a_budget_that_small_ones_are_free_of():
    large = request("/mutate", review(pod()).ljust(bodies.MAX_BYTES))
    medium = request("/mutate", review(pod()).ljust(2 * bodies.SMALL_BYTES))
    with served(webhook_app(READER)) as port:
        stalled = [connect(port, large[:-1]) for _ in range(2)]
        eventually(lambda: bodies._arriving_bytes == bodies.SHARED_BYTES - 2)
        assert send(port, medium)[0] == 503
        assert send(port, request("/mutate", review(pod())))[0] == 200
        for connection in stalled:
            connection.sendall(large[-1:])
            assert answer(connection)[0] == 200
        assert send(port, medium)[0] == 200


def variables(count, name="V"):
    return [{"name": name, "value": "all"}] * count


EXTREME_PODS = {
    "more than 256 containers": lambda: pod(containers=[container(f"c{n}") for n in range(257)]),
    "100,000 JSON values": lambda: pod(containers=[container("c", env=variables(40_000))]),
    "the name is too long": lambda: pod(containers=[container("c" * 10**6, env=variables(99, "ASCEND_VNPU_SPECS"))]),
    "too many device resources": lambda: pod({f"nvidia.com/gpu{n}": 1 for n in range(20_000)}),
    "too long a one": lambda: pod({"nvidia.com/gpu" * 10**5: 1}),
    "more than 64 annotations": lambda: pod(gpu(), annotations={f"hami.io/use-{n}": "" for n in range(9000)}),
    "larger than 256 KiB": lambda: pod(gpu(), annotations={"nvidia.com/use-gpuuuid": "a," * 10**6}),
    "too long a name": lambda: pod(gpu(), annotations={"hami.io/" + "x" * 10**5: ""}),
    "more than 64 models": lambda: pod(gpu(), annotations={"nvidia.com/nouse-gputype": "z," * 10**5}),
    "three whole numbers": lambda: pod(gpu(), annotations={"hami.io/device-scoring-weights": "slot=" + "9" * 9000}),
    "not a quantity": lambda: pod(gpu(mem="9" * 10**6)),
}


@pytest.mark.parametrize("reason", EXTREME_PODS)
def test_an_extreme_pod_is_denied_in_few_words(webhook, reason):
    response = webhook(review(EXTREME_PODS[reason]()))
    assert (response["uid"], response["allowed"]) == ("u", False)
    assert reason in response["status"]["message"]
    assert len(response["status"]["message"]) < 300


def test_the_extender_refuses_extreme_pods_and_node_lists():
    with served(extender()) as port:
        for reason, make in EXTREME_PODS.items():
            body = send(port, request("/filter", candidates(make())))[1]
            assert (reason in body.decode(), len(body) < 400) == (True, True), reason
        for nodes in (["n"] * (MAX_NODES + 1), ["n" * 254]):
            assert send(port, request("/filter", candidates(pod(), nodes)))[0] == 400
        assert json.loads(send(port, request("/filter", candidates(pod(), ["n"] * MAX_NODES)))[1])["NodeNames"] == ["n"]


def test_a_pod_that_cant_be_read_is_denied_since_an_error_would_let_it_in(webhook):
    deep = review(pod(extra="HERE")).replace(b'"HERE"', b'{"f:a":' * 5000 + b"{}" + b"}" * 5000)
    debugged = pod(ephemeralContainers=[container(f"c{n}") for n in range(257)])
    for body in (deep, review(7), review(debugged, subResource="ephemeralcontainers")):
        assert webhook(body)["allowed"] is False


def test_a_large_but_reasonable_pod_is_admitted(webhook):
    text = {"name": "TABLE", "value": '{"a\\": [1,2]},' * 100_000}
    containers = [container("main", gpu(), env=[text, *variables(5000, "NVIDIA_VISIBLE_DEVICES")])]
    containers += [container(f"c{n}", env=variables(40, "NVIDIA_VISIBLE_DEVICES")) for n in range(255)]
    response = webhook(review(pod(containers=containers)))
    assert (response["allowed"], len(response["warnings"])) == (True, 50)


def test_the_exporter_refuses_broken_requests_and_ignores_bodies(lab):
    exporter = start_exporter(lab)
    exporter.scrape()
    port = int(exporter.url.rpartition(":")[2])
    for path in ("/metrics", "/health", "/", "/api/v1/snapshot", "/api/v1/history"):
        check_route_without_body(port, path)
    assert exporter.fresh().all("DCGM_FI_DEV_FB_USED")
    exporter.process.terminate()
    assert "Traceback" not in exporter.process.finish()[1]


def test_the_metrics_port_does_the_same():
    with served(metrics_app(Metrics(lambda: None), lambda: True)) as port:
        for path in ("/metrics", "/healthz", "/readyz"):
            check_route_without_body(port, path)


def check_route_without_body(port, path):
    with connect(port, b"GET /"):
        for data in broken_http(path, "GET"):
            assert send(port, data)[0] == 400, data[:200]
        assert send(port, request(path, b"", f"Content-Length: {2**40}"))[0] == 405
        assert send(port, request(path, BOMB, "Content-Encoding: gzip", "Accept: \xff", method="GET"))[0] == 200
        assert send(port, request(path + "/../%00%ff", method="GET"))[0] == 404


def test_the_device_plugin_refuses_bad_messages(tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("plugin"), READER.config.kinds["nvidia"]

    async def statuses(messages):
        serving = asyncio.create_task(Plugin(kind, folder).run())
        async with grpc.aio.insecure_channel(f"unix://{socket_path(folder, kind)}") as channel:
            await channel.channel_ready()
            method = "/v1beta1.DevicePlugin/Allocate"
            unfinished = channel.stream_unary(method)()
            calls = [channel.unary_unary(method)(data, compression=how, timeout=60) for data, how in messages]
            calls.append(channel.unary_unary("/v1beta1.DevicePlugin/Other")(b""))
            codes = [(await call.code()).name for call in calls]
            unfinished.cancel()
        serving.cancel()
        await asyncio.wait([serving])
        return codes

    one = MESSAGES["AllocateRequest"](containers=[{"ids": ["a"]}]).SerializeToString()
    plain, packed = grpc.Compression.NoCompression, grpc.Compression.Gzip
    cases = [
        (one[:-1], plain, "INVALID_ARGUMENT"),
        (b"\x13" * 10_000, plain, "INVALID_ARGUMENT"),
        (one * 257, plain, "INVALID_ARGUMENT"),
        (one * 10**5, plain, "RESOURCE_EXHAUSTED"),
        (one * 10**6, packed, "RESOURCE_EXHAUSTED"),
        (one, plain, "OK"),
    ]
    *codes, unknown = asyncio.run(statuses([case[:2] for case in cases]))
    assert (codes, unknown) == ([case[2] for case in cases], "UNIMPLEMENTED")
