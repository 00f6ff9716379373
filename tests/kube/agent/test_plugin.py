"""How a device plugin stays registered. tests/cluster/test_kubelet_restart.py shows why it must be quick."""

import asyncio

import grpc

from aliquot.config.config import Config
from aliquot.kube.agent import plugin
from aliquot.kube.client.kubelet import MESSAGES

KIND = Config().kinds["nvidia"]


async def run_kubelet(folder):
    """Starts as a kubelet does, and ends once a plugin has registered and listed its devices."""
    for socket in folder.iterdir():
        socket.unlink(missing_ok=True)
    registrations = asyncio.Queue()

    async def register(request, context):
        registrations.put_nowait(request)
        return b""

    methods = {"Register": grpc.unary_unary_rpc_method_handler(register, MESSAGES["RegisterRequest"].FromString)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("v1beta1.Registration", methods)])
    server.add_insecure_port(f"unix://{folder}/kubelet.sock")
    await server.start()
    request = await registrations.get()
    async with grpc.aio.insecure_channel(f"unix://{folder}/{request.endpoint}") as channel:
        watch = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        await watch.read()
        await server.stop(60)
    return request.resource_name, registrations.qsize()


def test_a_new_kubelet_is_found_without_waiting_for_the_next_check(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(plugin, "_CHECK_S", 3600)
    folder = tmp_path_factory.mktemp("plugin")

    async def three_kubelets():
        running = asyncio.create_task(plugin.Plugin(KIND, folder).run())
        while not plugin.socket_path(folder, KIND).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        seen = [await asyncio.wait_for(run_kubelet(folder), 60) for _ in range(3)]
        running.cancel()
        await asyncio.wait([running])
        return seen

    assert asyncio.run(three_kubelets()) == [("nvidia.com/gpu", 0)] * 3
