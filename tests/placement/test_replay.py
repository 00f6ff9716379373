"""`aliquot replay`, checked by a model of the nodes that shares no code with it."""

import csv
import json
import random

import pytest
from click.testing import CliRunner

from aliquot.cli.replay import command
from aliquot.model import trace
from aliquot.model.trace import TraceNode, TracePod, parse_nodes, parse_pods
from aliquot.placement.policy import POLICIES
from aliquot.placement.replay import Shares, at_load, replay
from aliquot.support.errors import InputError
from tests.helpers import ROOT, aliquot

PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
EXAMPLE = ROOT / "examples/trace/pods.csv", "--nodes", ROOT / "examples/trace/nodes.csv"
MODELS = ("A10", "A100", "T4")


def run(*arguments):
    result = CliRunner().invoke(command, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def random_trace(rng):
    nodes = {
        f"n{at}": (rng.choice((8000, 32000)), rng.choice((64, 256)), rng.choice((0, 1, 2, 8)) if at else 4, model)
        for at, model in enumerate(rng.choices(MODELS, k=8))
    }
    pods = {}
    for at in range(60):
        gpus, spec = rng.choice((0, 1, 1, 1, 1, 2, 4)), "|".join(rng.sample(MODELS, rng.choice((0, 0, 1, 2))))
        share = rng.choice((1, 50, 333, 470, 810, 1000)) if gpus else 0
        pods[f"p{at}"] = rng.choice((0, 1000, 6000)), rng.choice((0, 4, 40)), gpus, share, spec
    return pods, nodes


def audit(pods, nodes, rows):
    """The percentage allocated, if nothing is overcommitted and every pod that had room was placed."""
    free = {name: [cpu, memory, [1000] * gpus] for name, (cpu, memory, gpus, _) in nodes.items()}

    def has_room(node, cpu, memory, gpus, share, spec):
        allowed = not gpus or not spec or nodes[node][3] in spec.split("|")
        devices = sum(left >= share for left in free[node][2])
        return allowed and free[node][0] >= cpu and free[node][1] >= memory and devices >= gpus

    for name, node, devices in rows:
        cpu, memory, gpus, share, _ = pod = pods[name]
        if not node:
            assert not devices
            assert not any(has_room(each, *pod) for each in nodes)
            continue
        indices = [int(index) for index in devices.split(";") if index]
        assert has_room(node, *pod)
        assert len(set(indices)) == len(indices) == gpus
        free[node][0] -= cpu
        free[node][1] -= memory
        for index in indices:
            free[node][2][index] -= share
            assert free[node][2][index] >= 0
    lefts = [left for _, _, devices in free.values() for left in devices]
    return 100 - sum(lefts) / len(lefts) / 10


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_overcommitted_and_no_pod_that_fits_is_dropped(tmp_path, policy, seed):
    pods, nodes = random_trace(random.Random(f"{policy}{seed}"))
    for file, header, rows in (("pods", PODS, pods), ("nodes", NODES, nodes)):
        (tmp_path / file).write_text(header + "".join(f"{n},{','.join(map(str, row))}\n" for n, row in rows.items()))
    options = []
    if seed % 2:
        options += ["--load", 3, "--seed", seed]
    if seed >= 2:
        options.append("--kube-cpu-pods")
    report = run(
        tmp_path / "pods", "--nodes", tmp_path / "nodes", "--policy", policy, "--out", tmp_path / "o", *options
    )
    header, *rows = csv.reader((tmp_path / "o").read_text().splitlines())
    assert header == ["name", "node", "devices"]
    assert report["allocated_percent"] == pytest.approx(audit(pods, nodes, rows))
    assert seed % 2 or [row[0] for row in rows] == list(pods)
    assert report["policies"][0]["runs"][0]["offered"] == len(rows)
    shares = [report[f"{part}_percent"] for part in Shares._fields]
    assert min(shares) >= 0
    assert sum(shares) == pytest.approx(100)


def test_a_pod_goes_where_it_does_whatever_comes_later():
    pods, nodes = parse_pods(EXAMPLE[0].read_bytes()), parse_nodes(EXAMPLE[2].read_bytes())
    whole, start = (replay(offers, nodes, POLICIES["least-waste"]).outcomes for offers in (pods, pods[:40]))
    assert whole[:40] == start


@pytest.mark.parametrize("load", [0.2, 1, 5])
def test_a_load_is_met_to_within_one_pod(load):
    pods, nodes = [TracePod(f"p{at}", 0, 0, at % 3, 400) for at in range(50)], [TraceNode("n", 1, 1, 20, "T4")]
    offers = at_load(pods, nodes, load, 7)
    assert 0 <= load * 20_000 - sum(pod.gpus * pod.gpu_milli for pod in offers) < 800
    assert len(set(offers[:50])) == min(50, len(offers))
    assert offers[:50] != pods
    assert offers == at_load(pods, nodes, load, 7) != at_load(pods, nodes, load, 8)


@pytest.mark.parametrize(
    ("pod", "part"),
    [
        (TracePod("p", 1, 1, 1, 600), "too_small"),
        (TracePod("p", 1, 1, 1, 400, frozenset(["A10"])), "wrong_model"),
        (TracePod("p", 6, 1, 1, 400), "no_cpu"),
        (TracePod("p", 1, 6, 1, 400), "no_host_memory"),
        (TracePod("p", 1, 1, 1, 400), "idle"),
    ],
)
def test_free_capacity_is_put_down_to_what_stands_in_the_way(pod, part):
    shares = replay([pod], [TraceNode("n", 10, 10, 1, "A100")], POLICIES["least-waste"]).shares._asdict()
    allocated = 0 if pod.models else pod.gpu_milli / 10
    assert shares == dict.fromkeys(shares, 0) | {"allocated": allocated, part: 100 - allocated}


def test_kube_scheduler_takes_the_emptier_node_and_then_the_better_balanced():
    def nodes_of(count, *sizes):
        nodes = [TraceNode(f"n{at}", *size, 1, "T4") for at, size in enumerate(sizes)]
        return [
            o.node for o in replay([TracePod("p", 30, 30, 0, 0)] * count, nodes, POLICIES["binpack"], True).outcomes
        ]

    assert nodes_of(5, (60, 60), (60, 60)) == ["n0", "n1", "n0", "n1", None]
    assert nodes_of(1, (50, 300), (75, 75)) == ["n1"]  # 65 + 75 against 60 + 100


def test_policies_and_seeds_are_compared_on_the_same_offers():
    report = run(*EXAMPLE, "--load", 0.4, "--seed", 3, "--seeds", 2, "--compare")
    ours, *others = report["policies"]
    assert [each["policy"] for each in report["policies"]] == list(POLICIES)
    assert report["allocated_percent"] == pytest.approx(sum(each["allocated_percent"] for each in ours["runs"]) / 2)
    our_offers = [each["offered"] for each in ours["runs"]]
    for other in others:
        assert [each["offered"] for each in other["runs"]] == our_offers
    assert ours["runs"][1] == run(*EXAMPLE, "--load", 0.4, "--seed", 4)["policies"][0]["runs"][0]


def test_the_command_prints_a_table_and_names_a_model_that_no_node_has():
    result = aliquot("replay", "-", *EXAMPLE[1:], stdin=PODS + "a,1,1,6,1000,\nb,1,1,1,500,a100\n")
    assert result.stdout.splitlines()[-1].split()[:2] == ["least-waste", "5.00%"]
    assert "Did you mean A100?" in result.stderr


def test_a_spreadsheet_reads_like_a_clean_file():
    saved = "Name;GPU milli;num_gpu;cpu_milli;memory_mib;qos\r\n\r\n a ;500,0;1;0.2E+01;3;LS\r\nb;;0;2;3;\r\n;;;;;\r\n"
    assert parse_pods(saved.encode("utf-16")) == [TracePod("a", 2, 3, 1, 500), TracePod("b", 2, 3, 0, 0)]


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_pods, "", "no column name"),
        (parse_pods, NODES + "n,1,1,1,T4", "line 1: no column name"),
        (parse_pods, PODS, "no pods"),
        (parse_pods, PODS + "\na,1,1,1,0.5,", "line 3: gpu_milli is '0.5'"),
        (parse_pods, PODS + "a,1,1,1,1001,", "from 1 to 1000"),
        (parse_pods, PODS + "a,8.000,1,1,1,", "cpu_milli is '8.000'"),
        (parse_pods, PODS + "a,1,-1,1,1,", "memory_mib is '-1'"),
        (parse_pods, PODS + "=A1,1,1,1,1,", "name is '=A1'"),
        (parse_pods, PODS + "a,1,1,1,1,\n" * 4, "line 5: more than 3 pods"),
        (parse_nodes, NODES + "n,1,1,1,T4\n" * 2, "line 3: the node n appears twice"),
        (parse_nodes, NODES + "n,1,1,65,T4", "from 0 to 64"),
        (parse_nodes, NODES + "n,1,1,1,T4\nTotal,1,1,1,", "Total has GPUs and no model"),
        (parse_nodes, NODES + "n,1,1,0,", "no node has a GPU"),
    ],
)
def test_a_bad_file_is_refused(monkeypatch, parse, text, message):
    monkeypatch.setattr(trace, "MAX_PODS", 3)
    with pytest.raises(InputError, match=message):
        parse(text.encode())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--load", "nan"), "give 1.3"),
        (("--load", 130), "give 1.3"),
        (("--load", 1), "no pod asks for a GPU"),
        (("--seeds", 2), "Add --load"),
        (("--policy", "bestfit"), "Did you mean best-fit"),
        (("--out", "pods.csv"), "one of the inputs"),
        (("--out", "absent/out.csv"), "Check --out"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    pods = tmp_path / "pods.csv"
    text = PODS + "a,1,1,0,0,\n"
    pods.write_text(text)
    with pytest.raises(InputError, match=message):
        run(pods, *EXAMPLE[1:], *options)
    assert pods.read_text() == text
