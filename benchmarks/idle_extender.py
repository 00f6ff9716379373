"""The rate benchmark's baseline: Aliquot's HTTP server and client, and no decision, watch, event or log."""

import asyncio
import random
import sys
from pathlib import Path

import msgspec
from aiohttp import web

from aliquot.cli.serving import serve
from aliquot.kube.client.api import connect, pod_path
from aliquot.kube.server.serving import Address, application, json_response, listening


class Candidates(msgspec.Struct, rename="pascal"):
    node_names: list[str]


async def run(kubeconfig):
    async def filter(request):
        nodes = msgspec.json.decode(await request.read(), type=Candidates).node_names
        return json_response({"NodeNames": [random.choice(nodes)]})

    async def bind(request):
        asked = msgspec.json.decode(await request.read())
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": asked["PodName"], "uid": asked["PodUID"]},
            "target": {"kind": "Node", "name": asked["Node"]},
        }
        await api.post(f"{pod_path(asked['PodNamespace'], asked['PodName'])}/binding", binding)
        return json_response({})

    def always(reply):
        async def answer(_):
            return json_response(reply)

        return answer

    app = application()
    app.add_routes(
        [
            web.post("/filter", filter),
            web.post("/rank", always([])),
            web.post("/preempt", always({"NodeNameToMetaVictims": {}})),
            web.post("/bind", bind),
            web.get("/readyz", always("ok")),
        ]
    )
    async with connect(kubeconfig) as api, listening(app, Address("127.0.0.1", 8480)):
        await asyncio.Event().wait()


if __name__ == "__main__":
    serve(run(Path(sys.argv[1])))
