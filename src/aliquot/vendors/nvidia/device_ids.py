"""The device IDs that other plugins give the kubelet.

Ours and HAMi's, a UUID and then -<n>, match none of these: they are tokens, and don't say which device a pod has.
"""

import re

from aliquot.model.holding import Holding, Owner

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_GPUS = (
    re.compile(rf"(?P<device>(?:GPU|MIG)-{_UUID})(?:::(?P<replica>\d+))?"),  # NVIDIA's
    re.compile(rf"MIG-(?P<device>GPU-{_UUID})/(?P<instance>\d+)/\d+(?:::(?P<replica>\d+))?"),  # before driver 470
    re.compile(r"(?P<device>nvidia\d+)(?:/gi(?P<instance>\d+))?(?:/vgpu(?P<replica>\d+))?"),  # GKE's
)
_NPU = re.compile(r"(?:Ascend\w+|npu)-(?:(?P<size>\d+c[\w.]*)-(?P<vnpu>\d+)-)?(?P<chip>\d+)")  # Huawei's


def holding_of(owner: Owner, id: str) -> Holding | None:
    for form in _GPUS:
        if match := form.fullmatch(id):
            instance = match.groupdict().get("instance")
            device = match["device"] + (f"/gi{instance}" if instance else "")
            return Holding(owner, device, whole=match["replica"] is None, replica=match["replica"])
    if match := _NPU.fullmatch(id):
        vnpu = int(match["vnpu"]) if match["vnpu"] else None
        return Holding(owner, f"npu{match['chip']}", whole=vnpu is None, template=match["size"], vnpu=vnpu)
    return None
