"""Which containers the device plugins give the limiter to."""

import asyncio
from types import SimpleNamespace

import pytest

from aliquot.config.config import Config
from aliquot.kube.agent.token_plugins import TokenPlugins
from aliquot.kube.client.kubelet import MESSAGES
from aliquot.model.device import Device, encode_inventory
from tests.planning import config_from

GPU = Device("gpu", "nvidia", "GPU", 0, 1000, 1)
CHIP = Device("chip", "Ascend910B3", "Ascend910B3", 0, 1000, 1)
WAS_SOFT = encode_inventory((Device("chip", "Ascend910B3", "Ascend910B3", 0, 1000, 1, soft=True),))


@pytest.mark.parametrize(
    ("config", "earlier_inventory", "has_limiter"),
    [
        (Config(), None, False),
        (Config(), "not an inventory", False),
        (config_from({"nodes": [{"name": "other", "hami-vnpu-core": True}]}), encode_inventory((CHIP,)), False),
        (config_from({"nodes": [{"name": "node", "hami-vnpu-core": True}]}), None, True),
        (Config(), WAS_SOFT, True),
    ],
)
def test_a_chips_container_gets_a_gpus_mounts_only_where_it_may_have_a_soft_slice(
    config, earlier_inventory, has_limiter, tmp_path
):
    (tmp_path / "limiter").touch()
    settings = SimpleNamespace(node="node", plugin_dir=tmp_path, host_dir=tmp_path, limiter=tmp_path / "limiter")
    plugins = TokenPlugins(config, settings)
    plugins.note_earlier_inventory(earlier_inventory)
    plugins.serve([GPU, CHIP], SimpleNamespace(create_task=lambda running: running.close()))

    def mounts(device):
        request = MESSAGES["AllocateRequest"](containers=[{"ids": [device.id]}]).SerializeToString()
        (answer,) = asyncio.run(plugins._plugins[device.kind]._allocate(request, None)).containers
        return {mount.container_path: mount.host_path for mount in answer.mounts}

    of_gpu, of_chip = mounts(GPU), mounts(CHIP)
    assert of_chip.keys() == (of_gpu.keys() if has_limiter else set())
    assert {path for path in of_chip if of_chip[path] != of_gpu[path]} <= {"/run/aliquot/counters/v1"}
