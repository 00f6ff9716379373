"""Calls to the kubelet, and the gRPC messages that `protos/` defines.

The messages are loaded from a descriptor set, because a module that protoc generates refuses an older protobuf.
"""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_DESCRIPTOR_SET = Path(__file__).parent / "protos" / "kubelet.binpb"  # `make protos` writes it.


def _load_messages() -> dict[str, Any]:
    descriptor_set = descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTOR_SET.read_bytes())
    pool = descriptor_pool.DescriptorPool()
    messages = {}
    for file in descriptor_set.file:  # protoc puts each file after those that it imports.
        pool.Add(file)
        for name, descriptor in pool.FindFileByName(file.name).message_types_by_name.items():
            messages[name] = message_factory.GetMessageClass(descriptor)
    return messages


MESSAGES = _load_messages()  # each message's class, by its name


async def call(socket: Path, method: str, request: Any, reply: str = "Empty", timeout_s: float = 5) -> Any:
    """Make one call, and decode its answer as the message named `reply`. Raise grpc.RpcError if it fails."""
    # A channel of its own each time: a shared one would sit out a long backoff after the kubelet restarts.
    options = [
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.default_authority", "localhost"),
        ("grpc.max_receive_message_length", 64 * 2**20),  # A full node's pod resources can pass the default 4 MiB.
    ]
    async with grpc.aio.insecure_channel(f"unix://{socket}", options) as channel:
        invoke = channel.unary_unary(method, type(request).SerializeToString, MESSAGES[reply].FromString)
        return await invoke(request, timeout=timeout_s)


async def allocatable_devices(socket: Path) -> dict[str, set[str]]:
    """Return, by resource, the IDs that a connected plugin currently reports healthy."""
    method = "/v1.PodResourcesLister/GetAllocatableResources"
    reply = await call(socket, method, MESSAGES["Empty"](), "AllocatableResourcesResponse")
    devices: dict[str, set[str]] = {}
    for entry in reply.devices:
        devices.setdefault(entry.resource_name, set()).update(entry.ids)
    return devices


async def pod_resources(socket: Path, timeout_s: float) -> Any:
    """Return a PodResources message for each pod, with its containers' device IDs."""
    method = "/v1.PodResourcesLister/List"
    reply = await call(socket, method, MESSAGES["Empty"](), "ListPodResourcesResponse", timeout_s)
    return reply.pods
