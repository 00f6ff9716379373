"""Each GPU check passes on a sound Aliquot, and fails on a broken one.

That caps and compute figures pass depends on the clock, so tests/cluster/test_selftest.py and `make test-gpu` show it.
"""

import re

import pytest

from tests.selftest.running import checks, fault, only

# The limiter is told other limits than the job was granted.
WRONG_GRANT = """
    from msgspec.structs import replace
    from aliquot.model import grant
    encode = grant.encode_slices
    grant.encode_slices = lambda slices, policy: encode(tuple(replace(s, {}) for s in slices), policy)
"""
# Every slice is served as if it used just its limits.
LIMITS_FOR_USE = """
    from aliquot.monitor import attribution
    real = attribution._slice
    attribution._slice = lambda unit, held, memory, compute: real(unit, held, held.memory_mib << 20, held.cores / 100)
"""


def test_memory_is_limited_in_every_way_and_its_figures_are_true(lab, tmp_path):
    unfit_for_a_ledger = tmp_path / "my files"
    unfit_for_a_ledger.mkdir()
    flags = (*only("memory-limit", "memory-figures"), "--duration=1s")
    found = checks(lab, *flags, env={"TMPDIR": str(unfit_for_a_ledger)})
    assert [status for status, _ in found.values()] == ["pass", "pass"]
    assert re.fullmatch(r"a slice of 4096 MiB was full at 40\d\d to 40\d\d MiB, in 5 ways", found["memory-limit"][1])
    assert found["memory-figures"][1].startswith("the figures grew by 640 for 640 and 1440 for 1440 MiB allocated")


def test_a_limiter_that_keeps_other_limits_fails_the_memory_limit_and_every_cap(lab, tmp_path):
    # Cap 30 is not held back at all, and cap 70 far too much.
    broken = fault(tmp_path, "run", WRONG_GRANT.format("memory_mib=2 * s.memory_mib, cores=0 if s.cores < 70 else 20"))
    names = ("memory-limit", "cap-30", "cap-70", "caps-side-by-side")
    found = checks(lab, *only(*names), "--duration=1s", env=broken, status=1)
    assert {name: status for name, (status, _) in found.items()} == dict.fromkeys(names, "fail")
    assert found["memory-limit"][1].count("and was never refused") == 5
    assert "it sees a GPU of 8192 MiB" in found["memory-limit"][1]


def test_an_exporter_that_serves_limits_for_use_fails_both_figures(lab, tmp_path):
    broken = fault(tmp_path, "exporter", LIMITS_FOR_USE)
    found = checks(lab, *only("compute-figures", "memory-figures"), "--duration=1s", env=broken, status=1)
    assert found["compute-figures"][0] == found["memory-figures"][0] == "fail"
    assert re.search(r"the exporter serves 30% for [^;]* idle", found["compute-figures"][1])
    assert "a slice's figure grew by 0 MiB when its job allocated 640" in found["memory-figures"][1]


def test_no_job_starts_where_it_could_take_the_last_of_a_pods_memory(lab, tmp_path):
    tight = fault(
        tmp_path, "selftest", "from aliquot.selftest.slices import host_memory; host_memory.free_host_mib = lambda: 99"
    )
    status, detail = checks(lab, *only("memory-limit"), env=tight)["memory-limit"]
    assert status == "skip"
    assert "this container's limit leaves 99" in detail


def test_a_job_that_cant_start_fails_its_check_with_the_reason(lab, tmp_path):
    broken = fault(tmp_path, "run", "import os; os.write(2, b'no limiter here'); os._exit(3)")
    found = checks(lab, *only("memory-limit"), env=broken, status=1)
    assert found == {"memory-limit": ("fail", "the job ended with status 3: no limiter here")}


@pytest.mark.slow
def test_a_live_resize_passes_and_one_that_only_says_that_it_has_worked_fails(lab, tmp_path):
    assert checks(lab, *only("resize-memory"))["resize-memory"][0] == "pass"
    broken = fault(tmp_path, "resize", "import os; os._exit(0)")
    found = checks(lab, *only("resize-memory", "resize-cap"), "--duration=4s", env=broken, status=1)
    assert found["resize-memory"][0] == found["resize-cap"][0] == "fail"
    assert "once it had grown it saw a GPU of 4096 MiB" in found["resize-memory"][1]
    assert "a shrink below what it held ended with status 0" in found["resize-memory"][1]
    assert found["resize-cap"][1].startswith("after a resize from 20, cap 60 got")
