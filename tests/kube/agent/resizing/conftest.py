import asyncio

import pytest

from aliquot.drivers.limiter import resizing
from aliquot.kube.agent.resizing import driver_limits, keeper, outbox
from tests.kube.agent.resizing.node import Node


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(resizing, "PATIENCE_S", 60)  # A test that awaits a refusal shortens it.
    monkeypatch.setattr(driver_limits, "_POLL_S", 0.002)
    for module in (keeper, outbox):
        monkeypatch.setattr(module, "RESEND_AFTER_S", 0.01)
    return Node(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run the tests here that are coroutines."""
    if not asyncio.iscoroutinefunction(pyfuncitem.obj):
        return None
    asyncio.run(pyfuncitem.obj(pyfuncitem.funcargs["node"]))
    return True
