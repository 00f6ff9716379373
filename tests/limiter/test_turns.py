"""Jobs that wait for each other: ranks in collectives, launches behind a gate, and neighbours that make way.

A limiter that gets a wait wrong takes minutes where it should take seconds, so those tests can leave room for a busy
machine. benchmarks/caps.py holds them to a few points.
"""

import json
import struct

import pytest

from tests.helpers import eventually
from tests.lab import python

pytestmark = pytest.mark.simulator_only

RANK = """
    import os, time
    path, rank, device, in_graph = sys.argv[1], *map(int, sys.argv[2:])
    start(device)
    stream, burn, (words, address) = new_stream(), burner(), host_words(path)
    meet = collective(address, rank, 2)
    def step():
        burn(3_000_000, stream), meet(stream)
    if in_graph:
        graph = captured(stream, step)
        step = lambda: ok(cu.cuGraphLaunch(graph, stream))
    words[100 + rank] = 1
    while not words[101 - rank]:
        time.sleep(0.001)
    began = time.monotonic()
    for _ in range(200):
        step()
    ok(cu.cuStreamSynchronize(stream))
    os.write(1, b"%f " % (200 * 0.003 / (time.monotonic() - began)))  # in one piece, as ranks may share the pipe
"""


@pytest.mark.parametrize(
    ("as_one_job", "in_graph"), [(True, 0), (False, 0), (False, 1)], ids=["one job", "two", "graphs"]
)
def test_ranks_neither_starve_each_other_nor_pass_their_cap(new_lab, tmp_path, as_one_job, in_graph):
    lab = new_lab("2xA100-80GB")
    rank = [*python(RANK), tmp_path / "arrivals"]
    if as_one_job:
        both = f'"$@" 0 0 {in_graph} & "$@" 1 1 {in_graph}; wait $!'
        jobs = [lab.start("--gpus 2 --memory 2Gi --cores 30", "sh", "-c", both, "sh", *rank)]
    else:
        jobs = [lab.start("--memory 50Gi --cores 30", *rank, number, 0, in_graph) for number in (0, 1)]
    shares = [float(share) for job in jobs for share in job.finish()[0].split()]
    assert len(shares) == 2
    assert 0.05 < min(shares) <= max(shares) < 0.35


@pytest.mark.parametrize(
    "block",
    ["ok(cu.cuStreamWaitValue32(stream, address + 4, 1, 0))", "collective(address, 0, 2)(stream)"],
    ids=["value", "spin"],
)
def test_launches_behind_a_gate_are_let_in_together(lab, block):
    script = f"""
    import time
    start()
    stream, burn, (words, address) = new_stream(), burner(), host_words()
    {block}
    began = time.monotonic()
    for _ in range(180):
        burn(1000, stream)
    words[1] = 1
    ok(cu.cuStreamSynchronize(stream))
    tell(time.monotonic() - began)
    """
    assert lab.run("--memory 2Gi --cores 30", script) < 20  # One at a time, they would take three minutes.


def test_a_gate_that_leaves_the_gpu_idle_is_not_charged(lab):
    """At 1%, the job would owe more time than it is given to finish."""
    script = """
    import time
    start()
    stream, burn, (words, address) = new_stream(), burner(), host_words()
    ok(cu.cuStreamWaitValue32(stream, address, 1, 0))
    burn(1000, stream)
    time.sleep(1.5)
    words[0] = 1
    for count in range(1, 4):
        ok(cu.cuStreamSynchronize(stream)), burn(1000, stream)
    tell(count)
    """
    assert lab.run("--memory 2Gi --cores 1", script) == 3


# It counts its kernels in its own word. They are long, so that a busy machine's delays hardly matter.
COUNTING = """
    start()
    burn, (words, _) = burner(), host_words(sys.argv[1])
    tell(0)
    while True:
        burn(10_000_000), burn(10_000_000), ok(cu.cuCtxSynchronize())
        words[int(sys.argv[2])] += 2
"""


@pytest.mark.parametrize("samples", ["exact", "lottery"])
@pytest.mark.parametrize("cores", [20, 70])
def test_a_share_is_kept_beside_three_jobs_with_no_cap(lab, tmp_path, samples, cores):
    """The driver alone would give it 25%."""
    lab.machine.set_samples(samples)
    counts = tmp_path / "counts"
    sizes = [f"--memory 2Gi --cores {cores}", *["--memory 2Gi"] * 3]
    jobs = [lab.start(size, *python(COUNTING), counts, number) for number, size in enumerate(sizes)]
    for job in jobs:
        job.hear()
    history = []

    def has_had_its_share_of_the_last_200_kernels():
        now = struct.unpack_from("4I", counts.read_bytes())
        history.append(now)
        earlier = [counted for counted in history if sum(now) - sum(counted) >= 200]
        if not earlier:
            return False
        done = [count - before for count, before in zip(now, earlier[-1], strict=True)]
        return 100 * done[0] / sum(done) == pytest.approx(cores, abs=2) and min(done) > 0

    eventually(has_had_its_share_of_the_last_200_kernels)


def test_a_job_with_no_cap_is_left_alone_beside_an_idle_capped_one(lab):
    lab.start("--memory 2Gi --cores 70", *python("start(); burner(); tell(0); pause()")).hear()
    script = """
    import os
    start()
    burn, threads = burner(), len(os.listdir("/proc/self/task"))
    for _ in range(100):
        burn(1_000_000), ok(cu.cuCtxSynchronize())
    tell(len(os.listdir("/proc/self/task")) - threads)
    """
    assert json.loads(lab.start("--memory 2Gi", *python(script)).finish()[0]) == 0


def test_the_boards_first_table_is_as_older_limiters_read_it(lab):
    lab.start("--memory 2Gi --cores 50", *python("start(); burner()(10**12); tell(0); pause()")).hear()
    uuid = json.loads(lab.aliquot("devices", "--json")[0])["devices"][0]["id"]
    key = sum(letter * 131**place for place, letter in enumerate(reversed(uuid.encode()))) % 2**64
    board = lab.machine.folder / "state/ledger/board/v1"

    def first_post():
        return struct.unpack_from("4Q", board.read_bytes().ljust(32, b"\0"))

    eventually(lambda: first_post()[2])
    device, job, busy_at, active_at = first_post()
    assert (device, job != 0, active_at) == (key, True, pytest.approx(busy_at, abs=10**8))
