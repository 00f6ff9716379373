import signal
from contextlib import closing

import pytest

from tests.flow.project import Project
from tests.lab import Lab

# These go first, or one core would be left to finish them alone.
SLOW = ("limiter/", "flow/environments/", "kernels/", "host/", "flow/", "monitor/", "docs/", "cli/")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(f"tests/{start}") for start in SLOW])


def pytest_configure():
    # A background job and nohup ignore these, and every program that a test starts would inherit that.
    handlers = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGQUIT: signal.SIG_DFL,
        signal.SIGHUP: lambda *_: None,  # The tests still outlive their terminal.
    }
    for number, handler in handlers.items():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALIQUOT_KERNEL_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture
def new_lab(tmp_path_factory):
    labs = []

    def make(devices):
        labs.append(Lab(tmp_path_factory.mktemp("lab"), devices))
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture
def lab(new_lab):
    return new_lab("1xA100-80GB")


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project
