"""Any user can replace the board, or write anything in it."""

import fcntl
import json
import os
import random
import signal
import struct
import time

import pytest

from aliquot.drivers.board import pids_of_job, read_metered
from aliquot.drivers.limiter import read_counters
from tests.lab import ESCAPED, python
from tests.limiter.folders import job_folder, new_board

pytestmark = pytest.mark.simulator_only

SEATS = 512
MS = 10**6
WORK = """
    start()
    burn = burner()
    allocate(1000)
    for _ in range(10):
        burn(1_000_000), ok(cu.cuCtxSynchronize())
    tell(fits(allocate, 1000)), pause()
"""


def link_to_counters(board, counters):
    board.symlink_to(counters.parent)


def link_to_hidden_file(board, counters):
    hidden = board.parent / "home"
    hidden.mkdir(0o700)
    board.symlink_to(new_board(hidden / "inner").parent)


def link_to_empty_folder(board, counters):
    (board.parent / "empty").mkdir()
    board.symlink_to(board.parent / "empty")


def private_folder(board, counters):
    new_board(board)
    board.chmod(0o700)


def empty_folder(board, counters):
    new_board(board).unlink()


def hard_link_to_counters(board, counters):
    empty_folder(board, counters)
    (board / "v1").hardlink_to(counters)


def fifo(board, counters):
    empty_folder(board, counters)
    os.mkfifo(board / "v1")
    (board / "v1").chmod(0o666)


@pytest.mark.parametrize(
    "replace",
    [
        link_to_counters,
        link_to_hidden_file,
        link_to_empty_folder,
        private_folder,
        empty_folder,
        hard_link_to_counters,
        fifo,
    ],
)
def test_a_replaced_board_is_not_written_and_the_limit_holds(lab, tmp_path, replace):
    env = job_folder(lab, tmp_path / "job", cores=50)
    counters = tmp_path / "job/counters/v1"
    counters.touch(0o644)
    board = tmp_path / "ledger/board"
    board.parent.mkdir()
    (tmp_path / "job/board").symlink_to(board)
    replace(board, counters)

    def other_files():
        return {path: path.stat().st_size for path in board.parent.rglob("v1") if not path.samefile(counters)}

    before = other_files()
    job = lab.spawn(python(WORK), env=env)
    assert job.hear() is False
    seen = read_counters(counters)
    assert (seen.pids, seen.used_bytes[0] // 2**30) == ({job.pid}, 1)
    assert seen.job_id != device_key(env["CUDA_VISIBLE_DEVICES"])  # which a post would begin with
    assert other_files() == before
    assert read_metered([board / "v1"], env["CUDA_VISIBLE_DEVICES"]) == {}
    assert pids_of_job(board / "v1", seen.job_id) == set()
    job.resume()
    assert ("can't take turns" in job.finish()[1]) == (replace is not empty_folder)


def test_a_lease_on_the_board_holds_nobody_up(lab, tmp_path):
    env = job_folder(lab, tmp_path, cores=50)
    before = signal.signal(signal.SIGIO, lambda *_: None)  # The kernel asks for the lease back with it.
    try:
        with new_board(tmp_path / "board").open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            assert "can't take turns" in lab.spawn(python(WORK), env=env).finish()[1]
    finally:
        signal.signal(signal.SIGIO, before)


def test_a_reader_who_locks_the_counters_neither_holds_up_a_job_nor_moves_its_limit(lab, tmp_path):
    env = job_folder(lab, tmp_path)
    for name in ("v1", "locks"):
        (tmp_path / "counters" / name).touch()
    command = python("start(); tell(fits(allocate, 1000)); pause()")
    with (tmp_path / "counters/v1").open("rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        first = lab.spawn(command, env=env)
        assert first.hear() is True
        assert lab.spawn(command, env=env).finish()[0] == "false\n"
        first.finish()
        assert lab.spawn(command, env=env).finish()[0] == "true\n"


def device_key(uuid):
    return sum(letter * 131**place for place, letter in enumerate(reversed(uuid.encode()))) % 2**64


def beside_forger(lab, folder, cores, script, forge):
    """Returns what the script tells, while `forge` gives the board's content over and over."""
    env = job_folder(lab, folder, cores)
    uuid = env["CUDA_VISIBLE_DEVICES"]
    board = new_board(folder / "board")
    job = lab.spawn(python(script), env=env)
    deadline = time.monotonic() + 100
    with board.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, SEATS, 1)  # Every seat but the first is taken.
        while job.poll() is None:
            assert time.monotonic() < deadline
            os.pwrite(file.fileno(), forge(device_key(uuid), time.monotonic_ns()), 0)
            read_metered([board], uuid)
            time.sleep(0.004)
    return json.loads(job.finish()[0])


def posts(device, now, count, busy_at=0, claim_until=0):
    activity = struct.pack("4Q", device, 7, busy_at, now)
    turn = struct.pack("IHH6Q48x", 1, 1, 1, device, 7, 0, now, claim_until, 2**64 - 1)
    return b"".join((bytes(len(row)) + row * count).ljust(SEATS * len(row), b"\0") for row in (activity, turn))


@pytest.mark.parametrize(("cores", "is_busy"), [(0, False), (90, True)], ids=["no cap, idle GPU", "cap, busy GPU"])
def test_claims_that_never_end_do_not_stall_a_job(lab, tmp_path, cores, is_busy):
    """At a launch each second, it would take longer than it is given."""
    if is_busy:
        lab.spawn([*ESCAPED, *python("start(); burner()(10**12); tell(0); pause()")]).hear()
    script = """
        start()
        burn = burner()
        for count in range(1, 201):
            burn(100_000), ok(cu.cuCtxSynchronize())
        tell(count)
    """

    def claim(device, now):
        return posts(device, now, 1, claim_until=now + 90 * MS)

    assert beside_forger(lab, tmp_path, cores, script, claim) == 200


def test_neighbours_that_come_and_go_on_the_board_alone_do_not_lift_the_cap(lab, tmp_path):
    script = """
        import time
        start()
        burn = burner()
        def share(count):
            began = time.monotonic()
            for _ in range(count):
                burn(5_000_000)
            ok(cu.cuCtxSynchronize())
            return count * 0.005 / (time.monotonic() - began)
        share(100)
        # The audit needs some samples first, which come later on a busy machine.
        for _ in range(10):
            latest = share(150)
            if latest < 0.4:
                break
        tell(latest)
    """

    def crowd(device, now):
        is_crowded = now % (100 * MS) > 10 * MS
        return posts(device, now, SEATS - 1 if is_crowded else 1, busy_at=now)

    assert beside_forger(lab, tmp_path, 20, script, crowd) < 0.4


def test_garbage_neither_crashes_a_job_nor_moves_its_memory_limit(lab, tmp_path):
    chance = random.Random(1)
    script = """
        start()
        burn, at_first = burner(), free_mib()
        for _ in range(200):
            burn(1_000_000)
        ok(cu.cuCtxSynchronize())
        tell([free_mib() - at_first, fits(allocate, 2048)])
    """

    def garbage(device, now):
        telling = [0, 1, 1, device, device, now, now + 50 * MS, 2**63, 2**64 - 1, chance.getrandbits(64)]
        words = chance.choices(telling, k=chance.randrange(SEATS * 20))
        return struct.pack(f"{len(words)}Q", *words)

    assert beside_forger(lab, tmp_path, 50, script, garbage) == [0, False]
