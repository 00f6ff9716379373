"""The kubelet's gRPC messages, built at import so that no generated code ties us to one protobuf release."""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (number, name, type), and a trailing * repeats it. Fields that we never use are left out.
_MESSAGES = {
    "Empty": [],
    "RegisterRequest": [(1, "version", "string"), (2, "endpoint", "string"), (3, "resource_name", "string")],
    "Device": [(1, "id", "string"), (2, "health", "string")],
    "ListAndWatchResponse": [(1, "devices", "Device*")],
    "ContainerAllocateRequest": [(1, "ids", "string*")],
    "AllocateRequest": [(1, "containers", "ContainerAllocateRequest*")],
    "Variable": [(1, "key", "string"), (2, "value", "string")],  # On the wire, a map is a list of these.
    "Mount": [(1, "container_path", "string"), (2, "host_path", "string"), (3, "read_only", "bool")],
    "ContainerAllocateResponse": [(1, "envs", "Variable*"), (2, "mounts", "Mount*")],
    "AllocateResponse": [(1, "containers", "ContainerAllocateResponse*")],
    "ContainerDevices": [(1, "resource_name", "string"), (2, "ids", "string*")],
    "AllocatableResourcesResponse": [(1, "devices", "ContainerDevices*")],
    "ContainerResources": [(1, "name", "string"), (2, "devices", "ContainerDevices*")],
    "PodResources": [(1, "name", "string"), (2, "namespace", "string"), (3, "containers", "ContainerResources*")],
    "ListPodResourcesResponse": [(1, "pods", "PodResources*")],
    # These two are of the interface between the kubelet and the container engine.
    "StatusRequest": [(1, "verbose", "bool")],
    "StatusResponse": [(2, "info", "Variable*")],
}


def _build() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": field.TYPE_STRING, "bool": field.TYPE_BOOL}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelled in fields:
            kind = spelled.rstrip("*")
            message.field.add(
                name=field_name,
                number=number,
                label=field.LABEL_REPEATED if spelled.endswith("*") else field.LABEL_OPTIONAL,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


MESSAGES = _build()


async def call(socket: Path, method: str, request: Any, reply: str = "Empty", timeout_s: float = 5) -> Any:
    """Raises grpc.RpcError."""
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
    """By resource, the IDs that a connected plugin currently reports healthy."""
    method = "/v1.PodResourcesLister/GetAllocatableResources"
    reply = await call(socket, method, MESSAGES["Empty"](), "AllocatableResourcesResponse")
    devices: dict[str, set[str]] = {}
    for entry in reply.devices:
        devices.setdefault(entry.resource_name, set()).update(entry.ids)
    return devices


async def pod_resources(socket: Path, timeout_s: float) -> Any:
    """Each pod, with its containers' device IDs."""
    method = "/v1.PodResourcesLister/List"
    return (await call(socket, method, MESSAGES["Empty"](), "ListPodResourcesResponse", timeout_s)).pods
