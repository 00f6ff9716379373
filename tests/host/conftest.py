from contextlib import closing

import pytest

from tests.host.detached import QueueLab


@pytest.fixture
def machine(tmp_path_factory):
    with closing(QueueLab(tmp_path_factory.mktemp("lab"))) as lab:
        yield lab
