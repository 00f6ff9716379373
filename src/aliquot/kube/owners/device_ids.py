"""What the device IDs in the kubelet's list of pods say."""

from aliquot.model.holding import Holding, Owner
from aliquot.vendors.registry import all_vendors


def is_device_resource(resource: str) -> bool:
    return any(vendor.is_plugin_resource(resource) for vendor in all_vendors())


def holding_of(owner: Owner, device_id: str) -> Holding | None:
    """Return None for our IDs and HAMi's, a UUID and then -<n>. They don't say which device a pod has."""
    for vendor in all_vendors():
        if holding := vendor.plugin_holding(owner, device_id):
            return holding
    return None
