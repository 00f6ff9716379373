import sys

import pytest

from tests.host.crowd import crowd


@pytest.mark.slow
def test_50_jobs_with_random_kills_never_overcommit_or_leak(new_lab, tmp_path):
    lab = new_lab("2xA100-80GB")
    crowd(lab, tmp_path / "audit", sys.executable, lambda _, *arguments: lab.start(*arguments))
    assert lab.jobs() == []
    assert list((lab.machine.folder / "state/ledger/jobs").iterdir()) == []
