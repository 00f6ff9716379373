"""The IDs under which other device plugins offer GPUs to the kubelet."""

import re

from aliquot.model.holding import Holding, Owner

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_FORMS = (
    re.compile(rf"(?P<device>(?:GPU|MIG)-{_UUID})(?:::(?P<replica>\d+))?"),  # NVIDIA's
    re.compile(rf"MIG-(?P<device>GPU-{_UUID})/(?P<instance>\d+)/\d+(?:::(?P<replica>\d+))?"),  # before driver 470
    re.compile(r"(?P<device>nvidia\d+)(?:/gi(?P<instance>\d+))?(?:/vgpu(?P<replica>\d+))?"),  # GKE's
)


def gpu_holding(owner: Owner, device_id: str) -> Holding | None:
    for form in _FORMS:
        match = form.fullmatch(device_id)
        if not match:
            continue
        device = match["device"]
        if instance := match.groupdict().get("instance"):
            device += f"/gi{instance}"
        return Holding(owner, device, whole=match["replica"] is None, replica=match["replica"])
    return None
