"""`aliquot replay --timed`, checked by a model of the nodes that shares no code with it."""

import csv
import random

import pytest

from aliquot.model.trace import TimedPod, TracePod, parse_pods, parse_timed_pods
from aliquot.placement.policy import POLICIES
from aliquot.support.errors import InputError
from tests.helpers import aliquot
from tests.placement.test_replay import EXAMPLE, NODES, PODS, audit, random_trace, run

TIMED_PODS = PODS.strip() + ",creation_time,deletion_time\n"


def replay(folder, pods, nodes, *options):
    (folder / "pods").write_text(TIMED_PODS + pods)
    (folder / "nodes").write_text(NODES + nodes)
    report = run(folder / "pods", "--nodes", folder / "nodes", "--timed", "--out", folder / "out", *options)
    header, *rows = csv.reader((folder / "out").read_text().splitlines())
    assert header == ["name", "node", "devices", "start_time", "end_time"]
    return report["policies"][0], rows


def lines(rows):
    return "".join(f"{name},{','.join(map(str, row))}\n" for name, row in rows.items())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("options", [(), ("--kube-cpu-pods",)])
def test_at_no_time_is_anything_overcommitted_or_a_pod_left_waiting_that_fits(tmp_path, policy, options):
    chance = random.Random(f"{policy}{options}")
    pods, nodes = random_trace(chance)
    nodes = dict(list(nodes.items())[:3])
    created = {name: chance.randrange(30) for name in pods}
    lifetimes = {name: chance.choice((0, 1, 5, 20, 20, 40)) for name in pods}
    timed = {name: (*pod, created[name], created[name] + lifetimes[name]) for name, pod in pods.items()}
    report, rows = replay(tmp_path, lines(timed), lines(nodes), "--policy", policy, *options)

    assert [row[0] for row in rows] == list(pods)
    started = {name: int(start) for name, node, _, start, _ in rows if node}
    assert all(int(end) == started[name] + lifetimes[name] for name, node, _, _, end in rows if node)
    assert all(start >= created[name] for name, start in started.items())
    gpus_in_use = []
    for now in range(min(created.values()), int(report["overall"]["end_s"])):
        running = [row[:3] for row in rows if row[1] and int(row[3]) <= now < int(row[4])]
        waiting = [(name, "", "") for name in pods if created[name] <= now < started.get(name, now + 1)]
        audit(pods, nodes, running + waiting)
        gpus_in_use.append(
            len({(node, index) for _, node, devices in running for index in devices.split(";") if index})
        )
    assert report["overall"]["mean_gpus_in_use"] == pytest.approx(sum(gpus_in_use) / len(gpus_in_use))
    assert report["overall"]["most_gpus_in_use"] == max(gpus_in_use)
    assert sum(each["waited"] for each in report["waits"]) == sum(started[name] > created[name] for name in started) > 0


def test_the_oldest_pod_that_fits_starts_first_and_runs_for_its_whole_lifetime(tmp_path):
    pods = {
        "late": (0, 0, 2, 1000, "", 20, 30),
        "first": (0, 0, 1, 1000, "", 0, 100),
        "early": (0, 0, 2, 1000, "", 10, 60),
        "passes": (0, 0, 1, 500, "", 30, 40),
        "huge": (0, 0, 4, 1000, "", 0, 1),
        "endless": (1, 1, 0, 0, "", 150, ""),
    }
    report, rows = replay(tmp_path, lines(pods), "n,8,8,2,T4\n")
    assert {row[0]: row[3:] for row in rows} == {
        "late": ["150", "160"],
        "first": ["0", "100"],
        "early": ["100", "150"],
        "passes": ["30", "40"],
        "huge": ["", ""],
        "endless": ["150", ""],
    }
    assert [list(each.values()) for each in report["waits"]] == [
        [0, False, 1, 0, 0, 0, 0, 0, 0],
        [1, True, 1, 0, 0, 0, 0, 0, 0],
        [1, False, 1, 0, 0, 0, 0, 0, 0],
        [2, False, 2, 2, 0, 110, 90, 130, 130],
        [4, False, 1, 0, 1, None, None, None, None],
    ]
    assert report["overall"]["mean_gpus_in_use"] == (100 + 10 + 2 * 60) / 160
    assert report["overall"]["most_pods_waiting"] == 3
    assert [report["periods"][at]["mean_gpus_in_use"] for at in (0, 40, 60, -1)] == [1, 2, 1, 2]


def test_one_pod_that_never_ends_makes_a_report():
    result = aliquot("replay", "-", *EXAMPLE[1:], "--timed", stdin=TIMED_PODS + "a,1,1,8,1000,,1798000000,\n")
    assert result.stdout.splitlines()[3].split() == ["8", "GPUs", "least-waste", "1", "0", "0", "0s", "0s", "0s", "0s"]
    assert result.stdout.splitlines()[-1].split() == ["0s", "8.0", "8", "1.0", "1", "0.0", "0"]


def test_times_are_read_as_a_spreadsheet_saves_them():
    saved = "\ufeffName;cpu_milli;memory_mib;num_gpu;gpu_milli;Creation time;deletion_time\r\na;1;2;0;;5,0;9\r\n"
    assert parse_timed_pods(saved.encode()) == [TimedPod(TracePod("a", 1, 2, 0, 0), created_s=5, lifetime_s=4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PODS + "a,1,1,1,1,", "no column creation_time"),
        (TIMED_PODS + "a,1,1,1,1,,9,8", "line 2: deletion_time 8 is before creation_time 9"),
        (TIMED_PODS + "a,1,1,1,1,,,8", "creation_time is ''"),
        (TIMED_PODS + "a,1,1,1,1,,2026-01-01,", "number of seconds"),
        (TIMED_PODS + "a,1,1,1,1,,1798000000000,", "number of seconds"),
    ],
)
def test_bad_times_are_refused_only_where_they_are_used(text, message):
    assert len(parse_pods(text.encode())) == 1
    with pytest.raises(InputError, match=message):
        parse_timed_pods(text.encode())


def test_a_timed_replay_takes_no_load():
    with pytest.raises(InputError, match="Leave out --load"):
        run(*EXAMPLE, "--timed", "--load", 1.3)
