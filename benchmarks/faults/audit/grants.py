"""Compares the grants with which a pod is bound with what its author asked for."""

import json

from benchmarks.faults.audit import mig
from benchmarks.faults.audit.devices import cut
from benchmarks.faults.audit.room import accepts


def read_placement(pod, node, devices):
    """Return a pod's (ask, device) pairs, its (device, MIG instance) pairs, and what is wrong with them.

    `pod` is its PodSizes, and `devices` are by node and id.
    """
    job, placed, instances, faults = pod.job, [], set(), []
    granted = {ask: json.loads(pod.notes.grants.get(ask.container, '{"devices": []}'))["devices"] for ask in job.asks}
    of_apps = [piece for ask in job.asks if not ask.init for piece in granted[ask]]
    for ask, pieces in granted.items():
        answers = [piece for piece in pieces if _answers(piece, devices.get((node, piece["id"])), job, ask, of_apps)]
        by_device = {devices[node, piece["id"]]: piece for piece in answers}
        if not len(pieces) == len(by_device) == ask.count:
            faults.append(f"wrong grant: {pod.name} on {node} asked for {ask} and got {pieces}")
        placed += [(ask, device) for device in by_device]
        for device, piece in by_device.items():
            if device.is_mig:
                instances.add((device, mig.Instance(piece["template"], piece["start"])))
    return placed, frozenset(instances), faults


def _answers(piece, device, job, ask, of_apps):
    if device is None or not accepts(job, device) or device.is_mig != ("start" in piece):
        return False
    if device.is_mig and ask.init and piece in of_apps:  # An init container may borrow a larger instance.
        return mig.is_enough(piece["template"], ask)
    template, use = cut(ask, device)
    if device.kind == "nvidia" and piece.get("cores", 0) != use.cores:
        return False
    is_as_asked = (piece.get("template"), piece["memory_mib"]) == (template, use.memory_mib)
    return is_as_asked and not piece.get("borrowed_mib")
