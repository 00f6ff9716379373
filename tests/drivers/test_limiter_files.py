"""The resizer's side of the counters, against a file that a test writes as a job would, or as it wouldn't."""

import os
import random

import pytest
from msgspec.structs import replace

from aliquot.drivers import limiter
from aliquot.drivers.limiter import layout, resizing
from aliquot.model.grant import Slice
from aliquot.model.resize import ResizeRefusedError, with_limits
from aliquot.support.locks import try_to_lock, unlock
from aliquot.support.quantity import MIB
from tests.limiter.resizable import refusal

GPU = Slice("GPU-0", "nvidia", 0, 2048, 30, ceiling_mib=8192)
TEMPLATE = Slice("npu-0", "Ascend910B3", 0, 16384, 25, "vir05_1c_16g")
SOFT = Slice("npu-1", "Ascend910B3", 1, 2048, 30, mode="soft")


class File:
    def __init__(self, path, descriptor):
        self.path, self.descriptor = path, descriptor

    def hold(self, mib, asking_mib=0):
        """As the job's one process."""
        for byte in (layout.FIRST_ROW_BYTE, layout.FIRST_FOLLOWER_BYTE):
            assert try_to_lock(self.descriptor, byte)
        for offset, value in ((8, 1), (layout.ROWS_AT, mib * MIB), (layout.ASKING_AT, asking_mib * MIB)):
            os.pwrite(self.descriptor, layout.WORD.pack(value), offset)

    def set(self, old, new, **options):
        return limiter.set_limits(self.path, None, old, new, **options)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(resizing, "PATIENCE_S", 0.02)
    with open(tmp_path / "v1", "w+b") as opened:
        limiter.make_resizable(tmp_path / "v1")
        yield File(tmp_path / "v1", opened.fileno())


def sized(memory_mib, **others):
    return (replace(GPU, memory_mib=memory_mib, **others),)


def test_sizes_are_read_back_through_every_generation(file):
    assert limiter.read_limits(file.path, [GPU]) is None
    chance = random.Random(1)
    for _ in range(600):
        new = sized(chance.randrange(100, 9000), borrowed_mib=chance.randrange(100), cores=chance.randrange(101))
        assert file.set([GPU], new) == new == limiter.read_limits(file.path, [GPU])


def test_only_fractions_and_soft_slices_have_columns(file):
    whole_chip = replace(TEMPLATE, id="npu-2", template=None, mode="fraction")
    instance = Slice("GPU-1", "nvidia", 1, 9728, 14, "1g.10gb", "mig")
    assert limiter.counted_slices([TEMPLATE, GPU, whole_chip, instance, SOFT]) == (GPU, SOFT)
    file.hold(1000)
    new = (TEMPLATE, replace(SOFT, memory_mib=1000))
    assert file.set([TEMPLATE, SOFT], new) == new
    assert limiter.read_wishes(file.path, new).held_mib == (0, 1000)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([TEMPLATE], [TEMPLATE]),
        ([GPU], [SOFT]),
        ([GPU, TEMPLATE], [GPU, replace(TEMPLATE, cores=50)]),
        ([GPU], sized(0)),
        ([GPU], sized(2**32)),
        ([GPU], sized(1024, cores=101)),
    ],
)
def test_sizes_that_no_limiter_could_hold_are_refused(file, old, new):
    assert refusal(file.set, old, new).cause == "impossible"
    assert limiter.read_limits(file.path, old) is None


@pytest.mark.parametrize(("held_mib", "limit_mib"), [(1000, 2048), (3000, 3000), (6000, 6000), (6100, 6000)])
def test_yielding_keeps_of_a_loan_only_what_is_held(file, held_mib, limit_mib):
    lent = file.set([GPU], with_limits([GPU], [6000]))
    file.hold(held_mib)
    left = file.set(lent, [GPU], yielding=True)
    assert left == with_limits([GPU], [limit_mib]) == limiter.read_limits(file.path, [GPU])


def test_yielding_lends_no_more_than_the_callers_record_has(file):
    file.set([GPU], sized(50000))  # as the job itself could
    file.hold(7000)
    assert refusal(file.set, with_limits([GPU], [6000]), [GPU], yielding=True).cause == "holds-more"


def test_a_size_that_is_in_force_is_set_again_though_overhead_has_passed_it(file):
    file.set([GPU], sized(1024))
    file.hold(1100)
    assert file.set([GPU], sized(1024)) == sized(1024)
    assert file.set([GPU], sized(1024, cores=50)) == sized(1024, cores=50)


def test_a_charge_that_is_stopped_halfway_blocks_only_a_shrink_that_depends_on_it(file):
    file.hold(500, asking_mib=1000)
    assert refusal(file.set, [GPU], sized(1499)).cause == "busy"
    assert refusal(file.set, [GPU], sized(499)).cause == "holds-more"
    assert file.set([GPU], sized(1500)) == sized(1500)


def test_a_limiter_that_keeps_the_live_block_and_does_not_follow_it_is_refused(file):
    os.pwrite(file.descriptor, layout.WORD.pack(7), 0)  # It has given the job an id.
    assert "older release" in refusal(file.set, [GPU], sized(4096)).message

    os.pwrite(file.descriptor, b"\1", layout.SHRINKING_AT + 1)  # Another container of the job has a newer one.
    file.hold(0)
    limiter.check_resizable(file.path, None)
    unlock(file.descriptor, layout.FIRST_FOLLOWER_BYTE)
    assert "older release" in refusal(limiter.check_resizable, file.path, None).message


def test_a_lock_that_is_kept_makes_the_job_busy_and_stops_no_reader(file):
    file.set([GPU], sized(3000))
    assert try_to_lock(file.descriptor, layout.CHARGING_BYTE)
    assert refusal(file.set, [GPU], sized(4096)).cause == "busy"
    assert limiter.read_limits(file.path, [GPU]) == sized(3000)


def test_a_reset_keeps_the_sizes_and_the_mode_and_nothing_else(file):
    file.path.chmod(0o666)
    file.set([GPU], sized(3000))
    os.pwrite(file.descriptor, b"\1" * layout.LIVE_AT, 0)
    os.pwrite(file.descriptor, b"\1" * 3, layout.SHRINKING_AT)
    limiter.reset_counters(file.path)
    assert limiter.read_counters(file.path) == limiter.Counters()
    assert (limiter.read_limits(file.path, [GPU]), file.path.stat().st_mode & 0o777) == (sized(3000), 0o666)
    limiter.check_resizable(file.path, None)

    file.path.write_bytes(b"\1" * layout.LIVE_AT)
    limiter.reset_counters(file.path)
    assert file.path.read_bytes() == b""


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("v1"), lambda path: None])
def test_what_is_no_plain_file_is_refused_and_reads_as_nothing(file, make):
    path = file.path.with_name("other")
    make(path)
    assert refusal(limiter.set_limits, path, None, [GPU], sized(4096)).cause == "impossible"
    assert limiter.read_limits(file.path, [GPU]) is limiter.read_limits(path, [GPU]) is None
    assert not limiter.is_wishing(path)
    assert limiter.read_wishes(path, [GPU]) == ((0,), (2048,), (2048,), ())


def test_rubbish_gives_a_refusal_or_sizes_within_the_callers_own(file):
    chance = random.Random(2)
    lent = with_limits([GPU], [6000])
    file.hold(0)
    outcomes = set()
    for _ in range(100):
        os.ftruncate(file.descriptor, 0)
        limiter.make_resizable(file.path)
        file.set(lent, sized(chance.randrange(1, 9000)))
        file.hold(chance.randrange(9000))
        for start, length in ((layout.ROWS_AT, 8), (layout.GENERATION_AT, 4), (layout.WISHES_AT, 2500)):
            if chance.random() < 0.5:
                os.pwrite(file.descriptor, bytes(chance.choices([0, 0, 0, 1, 255], k=length)), start)
        if chance.random() < 0.2:
            os.ftruncate(file.descriptor, chance.randrange(layout.LIVE_AT - 100, layout.COUNTERS_BYTES))

        limiter.is_wishing(file.path)
        limiter.read_limits(file.path, lent)
        wishes = limiter.read_wishes(file.path, lent)
        assert 6000 <= wishes.least_mib[0] <= wishes.wanted_mib[0] <= 8192
        limiter.deny_wishes(file.path, wishes)
        try:
            (left,) = file.set(lent, [GPU], yielding=True)
        except ResizeRefusedError as error:
            outcomes.add(error.refusal.cause)
        else:
            assert left.guaranteed_mib == 2048 <= left.memory_mib <= 6000
            outcomes.add("held")
        assert file.path.stat().st_size <= layout.COUNTERS_BYTES
    assert outcomes >= {"held", "holds-more", "impossible"}
