"""The checks of soft slices pass on a sound Aliquot, fail on a broken one, and say what a machine lacks."""

import re

import pytest

from aliquot.selftest.ascend.names import SOFT_CHECKS
from tests.selftest.nvidia.test_gpu_checks import LIMITS_FOR_USE, WRONG_GRANT
from tests.selftest.running import checks, fault, only


@pytest.fixture
def lab(new_lab):
    return new_lab("Ascend910B3")


def test_without_cann_or_the_share_flag_their_checks_are_skipped_and_the_flag_is_left_alone(lab):
    lab.machine.install_cann("none")
    found = checks(lab)
    assert {found[name][0] for name in SOFT_CHECKS} == {"skip"}
    assert all("libascendcl.so was not found" in found[name][1] for name in SOFT_CHECKS)

    def flag():
        return checks(lab, *only("ascend-share-flag"))["ascend-share-flag"]

    assert flag() == found["ascend-share-flag"]
    assert found["ascend-share-flag"][0] == "skip"
    assert "the share flag is off on chip 2" in found["ascend-share-flag"][1]
    lab.machine.share_npu(2)
    assert flag() == ("pass", "containers may share 1 chip")


@pytest.mark.slow
def test_memory_is_checked_with_no_root_and_no_operators_and_caps_are_then_skipped(lab):
    lab.machine.install_cann("9.2")
    lab.machine.set_ascend_host(as_root=False)
    (lab.machine.libraries / "libopapi.so").unlink()
    names = ("soft-memory-limit", "soft-cap-30", "soft-memory-figures", "soft-resize-memory")
    found = checks(lab, *only(*names), "--duration=1s")
    assert [status for status, _ in found.values()] == ["pass", "skip", "pass", "pass"], found
    assert re.fullmatch(r"a slice of 4096 MiB was full at 40\d\d to 40\d\d MiB, in 3 ways", found[names[0]][1])
    assert "libopapi.so was not found" in found["soft-cap-30"][1]


@pytest.mark.slow
def test_a_limiter_that_keeps_other_limits_fails_the_memory_limit_and_the_caps(lab, tmp_path):
    broken = fault(tmp_path, "run", WRONG_GRANT.format("memory_mib=2 * s.memory_mib, cores=0 if s.cores < 70 else 20"))
    names = ("soft-memory-limit", "soft-cap-70", "soft-caps-side-by-side")
    found = checks(lab, *only(*names), "--duration=1s", env=broken, status=1)
    assert {name: status for name, (status, _) in found.items()} == dict.fromkeys(names, "fail")
    assert "it sees a chip of 8192 MiB" in found["soft-memory-limit"][1]
    assert "cap 70 got" in found["soft-cap-70"][1]


@pytest.mark.slow
def test_an_exporter_that_serves_limits_for_use_fails_the_compute_figures(lab, tmp_path):
    broken = fault(tmp_path, "exporter", LIMITS_FOR_USE)
    found = checks(lab, *only("soft-compute-figures"), "--duration=1s", env=broken, status=1)
    assert re.search(r"the exporter serves 30% for [^;]* idle", found["soft-compute-figures"][1])
