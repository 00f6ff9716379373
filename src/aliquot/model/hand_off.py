"""A hand-off is how a node's container runtime gives a pod the devices of its grant."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

GpuNames = Literal["uuid", "cdi"]  # how NVIDIA_VISIBLE_DEVICES names a GPU: GPU-a, or runtime.nvidia.com/gpu=GPU-a

_Text = Annotated[str, Meta(max_length=2000)]


class HandOff(Struct, frozen=True, omit_defaults=True):
    """What becomes of a GPU pod under one of a node's runtimes."""

    status: Literal["ok", "warning", "failed", "skipped"]  # as `aliquot doctor` shows it
    detail: _Text
    fix: _Text = ""
    names: GpuNames = "uuid"
    closed: bool = False  # It is certain to fail, so no such pod is placed on the node.

    @property
    def reason(self) -> str:
        return f"the pod would get no GPU: {self.detail}. {self.fix}".removesuffix(".")
