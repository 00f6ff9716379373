"""The client, the watch and the Lease, against answers that a real API server can't be made to give on cue."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from aliquot.kube.client import lease
from aliquot.kube.client.api import Api, ApiError, connect
from aliquot.kube.client.credentials import Access
from aliquot.kube.client.watch import Mirror
from aliquot.kube.scheduler import events
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import InputError


@asynccontextmanager
async def answering(*replies):
    """Yields a client and the queries received. Past the last reply, the server says nothing."""
    queries = []

    async def handle(request):
        queries.append(dict(request.query))
        return replies[len(queries) - 1] if len(queries) <= len(replies) else await asyncio.Future()

    async def headers():
        return {}

    async with RawTestServer(handle) as server, aiohttp.ClientSession() as session:
        yield Api(Access(str(server.make_url("")), session, headers)), queries


@pytest.fixture
def pauses(monkeypatch):
    asked, sleep = [], asyncio.sleep

    async def hurry(seconds, *rest):
        asked.append(seconds)
        await sleep(0.001)

    monkeypatch.setattr(asyncio, "sleep", hurry)
    return asked


@pytest.mark.parametrize("is_exempt", [False, True])
def test_a_kubeconfigs_server_is_reached_through_the_environments_proxy(tmp_path, monkeypatch, is_exempt):
    def answer(who):
        async def handle(_):
            return web.json_response(who)

        return RawTestServer(handle)

    async def ask():
        async with answer("server") as server, answer("proxy") as proxy:
            monkeypatch.setenv("http_proxy", str(proxy.make_url("")))
            monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "other.example")
            (tmp_path / "config").write_text(
                "{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],"
                f" clusters: [{{name: c, cluster: {{server: '{server.make_url('')}'}}}}],"
                " users: [{name: u, user: {token: t}}]}"
            )
            async with connect(tmp_path / "config") as api:
                return await api.get("/", str)

    assert asyncio.run(ask()) == ("server" if is_exempt else "proxy")


def test_events_give_way_to_a_burst_and_catch_up_after_it(pauses, monkeypatch):
    clock = SimpleNamespace(now=0, time=lambda: 0, monotonic=lambda: clock.now)
    monkeypatch.setattr(events, "time", clock)

    async def send():
        sent = asyncio.Queue()

        async def post(_, event):
            clock.now += 0.3
            sent.put_nowait(event["involvedObject"]["name"])

        recorder = events.Events(SimpleNamespace(post=post))
        for n in range(30):
            recorder.record(Metadata(name=str(n)), "SliceGranted", "")
        sending = asyncio.create_task(recorder.run())
        names = [await sent.get() for _ in range(30)]
        sending.cancel()
        return names

    assert asyncio.run(send()) == [str(n) for n in range(30)]
    assert pauses == [0.5] * 3 + [0.05] * 27


def busy(seconds, status=429):
    return web.json_response({"message": "busy"}, status=status, headers={"Retry-After": str(seconds)})


def test_a_call_waits_as_told_but_never_past_its_timeout(pauses):
    async def run():
        async with answering(busy(7), web.json_response({}), busy(30), busy(1, 503)) as (api, queries):
            await api.post("/a", {}, timeout_s=20)
            assert (len(queries), 7 <= max(pauses) <= 8.4) == (2, True)
            for retry_after_s in (30, 1):  # The second may have been applied, so it isn't repeated.
                with pytest.raises(ApiError) as caught:
                    await api.post("/a", {}, timeout_s=20)
                assert caught.value.retry_after_s == retry_after_s

    asyncio.run(run())


def test_a_watch_resumes_after_a_break_and_lists_again_when_its_version_is_gone(pauses):
    def listing(version):
        return web.json_response({"metadata": {"resourceVersion": version}, "items": []})

    def event(type, **object):
        return web.json_response({"type": type, "object": object})

    replies = (
        *(listing("1"), event("BOOKMARK", metadata={"resourceVersion": "5"}), busy(9, 503), event("ERROR", code=410)),
        *(listing("7"), event("ERROR", code=504, message="Timeout: Too large resource version: 7"), listing("2")),
    )

    async def run():
        async with answering(*replies) as (api, queries):
            task = asyncio.create_task(Mirror(Pod, str).run(api, "/pods"))
            while len(queries) <= len(replies):
                assert not (await asyncio.wait([task], timeout=0.01))[0]
            task.cancel()
            return [query.get("resourceVersion") for query in queries]

    assert asyncio.run(run()) == [None, "1", "5", "5", None, "7", None, "2"]
    assert 9 in pauses


def test_a_write_needs_fresh_word_that_the_same_term_goes_on(monkeypatch):
    def held_by(host, transitions=0):
        return web.json_response({"spec": {"holderIdentity": f"{host}_1", "leaseTransitions": transitions}})

    clock, us = [0], socket.gethostname()
    monkeypatch.setattr(lease, "_now", lambda: clock[0])
    term, follower = lease.Term(f"{us}_1"), lease.Lease(lease.LeaseName("a", "b"))

    async def run():
        later = (web.Response(status=500), held_by(f"{us}-2"), held_by(us, 2), web.Response(status=404))
        async with answering(held_by(us), *later) as (api, queries):
            await follower.confirm(api, term)
            await follower.confirm(api, term)
            assert len(queries) == 1
            for _ in later:
                clock[0] += lease.FRESH_S
                with pytest.raises(InputError, match="lead"):
                    await follower.confirm(api, term)

    asyncio.run(run())
