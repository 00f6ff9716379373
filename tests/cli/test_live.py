"""What the commands that read a cluster say of its ConfigMap. tests/cluster has them against a real API server."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.helpers import aliquot

CONFIG_MAP = {
    "metadata": {"namespace": "aliquot-system", "name": "aliquot"},
    "data": {"devices.yaml": "nvidia: {deviceMemoryScalling: 2}"},
}
WARNING = (
    "aliquot: warning: ConfigMap aliquot-system/aliquot: devices.yaml: nvidia: unknown key deviceMemoryScalling."
    " Did you mean deviceMemoryScaling?\n"
)
POD = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}]}}"


async def empty_cluster(request):
    if request.path == "/version":
        return web.json_response({"gitVersion": "v1.33.0"})
    if request.path == "/api/v1/configmaps":
        return web.json_response({"metadata": {}, "items": [CONFIG_MAP]})
    if request.path.endswith("s") and request.method == "GET":
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
    return web.json_response({"message": "not found"}, status=404)


@pytest.mark.parametrize(("command", "status"), [(["plan", "-"], 0), (["doctor"], 1), (["status"], 0)])
@pytest.mark.slow
def test_an_unknown_key_is_named_unless_config_replaces_the_config_map(tmp_path, monkeypatch, command, status):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "own.yaml").write_text("nvidia: {deviceMemoryScaling: 2}")

    async def stderr(*flags):
        async with RawTestServer(empty_cluster) as server:
            (tmp_path / "config").write_text(
                "{current-context: c, contexts: [{name: c, context: {cluster: c}}],"
                f" clusters: [{{name: c, cluster: {{server: '{server.make_url('')}'}}}}]}}"
            )
            arguments = [*command, "--kubeconfig", tmp_path / "config", *flags]
            result = await asyncio.to_thread(aliquot, *arguments, stdin=POD, status=status)
            return result.stderr

    assert asyncio.run(stderr()).count(WARNING) == 1
    assert "unknown key" not in asyncio.run(stderr("--config", tmp_path / "own.yaml"))
