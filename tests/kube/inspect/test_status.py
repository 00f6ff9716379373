"""Hand-offs, claims and MIG in `aliquot status`."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from aliquot.cli.status import _show
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.inspect.status import describe
from aliquot.kube.objects.hand_off import HAND_OFFS_VERSION, HandOffs
from aliquot.kube.objects.injection import CLAIMS_SCHEDULER_NAME
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.model.device import INVENTORY_ANNOTATION, encode_inventory
from aliquot.model.hand_off import HandOff
from aliquot.model.request import Request
from aliquot.placement.policy import policy_named
from aliquot.podspec.claims import GATE, PROBLEM_ANNOTATION
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from aliquot.vendors.nvidia.kinds import offer_gpu
from aliquot.vendors.nvidia.mig import offer_mig_gpu
from aliquot.vendors.nvidia.mig_cards import known_profiles
from tests.helpers import pod
from tests.kube.owners.bound_pods import CLAIM, bound, fraction, mig
from tests.kube.world import READER, node_object

MIG_GPU = offer_mig_gpu(READER.config.offer, "GPU-0", "A100", 0, known_profiles("A100-80GB"))


def dra_node(blocked=(), closed=False):
    devices = (replace(MIG_GPU, mig_blocked=blocked), offer_gpu(READER.config.offer, "GPU-1", "A100", 1, 81920))
    hand_offs = HandOffs(HAND_OFFS_VERSION, {}, HandOff("ok", "its runtime has no CDI", closed=closed), dra=True)
    annotations = {INVENTORY_ANNOTATION: encode_inventory(devices, hand_offs, dra=True)}
    return convert({"metadata": {"name": "n", "annotations": annotations}}, NodeObject)


def look(nodes, pods):
    cache = SchedulerCache(READER, policy_named(None))
    for node in nodes:
        cache.node_changed(node)
    for each in pods:
        cache.pod_changed(each)
    return Snapshot(nodes, pods, cache.fleet, cache)


def shown(status, capsys):
    _show(status)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_hand_offs_layouts_and_claims(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    pods = [bound("train", mig(4, "3g.40gb", 40192, 42)), bound("pair", fraction("GPU-1"), ["a", "b"])]
    snapshot = look([dra_node(blocked=(0,)), node_object("old", "nvidia", 1)], pods)
    status = describe(snapshot, READER)
    lines = shown(status, capsys)
    assert lines[1].endswith("42% MIG |x...4444|, room for 2g.20gb")
    assert {
        "ml/train/main 40192 MiB 42% hardware 3g.40gb at 4",
        f"ml/pair/a,b 8192 MiB 30% limiter claim {CLAIM}",
        "hand-off: DRA on n",
        "hand-off: the device plugin on old",
    } <= set(lines)

    new, old = msgspec.to_builtins(status)["nodes"]
    assert (new["hand_off"], old["hand_off"], old["devices"][0]["mig"]) == ("dra", "device-plugin", None)
    layout = {"positions": 8, "instances": [{"start": 4, "size": 4, "profile": "3g.40gb"}], "blocked": [0]}
    assert new["devices"][0]["mig"] == layout | {"largest_free": "2g.20gb"}
    (piece,) = new["devices"][1]["slices"]
    assert (piece["container"], piece["containers"], piece["claim"]) == ("a", ["a", "b"], CLAIM)
    # Another namespace's instances still take their places.
    assert describe(snapshot, READER, "other").nodes[0].devices[0].mig == status.nodes[0].devices[0].mig


@pytest.mark.parametrize("seed", range(20))
def test_the_largest_free_profile_is_the_largest_that_the_scheduler_would_place(seed):
    choose, taken, pods = random.Random(seed), set(), []
    for number in range(seed % 8):
        profile = choose.choice(MIG_GPU.mig[:-1])
        start = choose.choice(profile.starts)
        if taken.isdisjoint(positions := range(start, start + profile.size)):
            taken.update(positions)
            pods.append(bound(f"p{number}", mig(start, profile.name, profile.memory_mib, profile.cores)))
    snapshot = look([dra_node()], pods)
    state = snapshot.fleet.state("n")
    requests = {each.name: Request("nvidia", memory_mib=each.memory_mib, cores=each.cores) for each in MIG_GPU.mig}
    fitting = [name for name, each in requests.items() if not state.rules["nvidia"].check(MIG_GPU, state.used[0], each)]
    assert describe(snapshot, READER).nodes[0].devices[0].mig.largest_free == (fitting[-1] if fitting else None)


def test_an_instance_whose_profile_is_not_on_offer_by_that_name_takes_all_of_its_positions():
    snapshot = look([dra_node()], [bound("from-hami", mig(0, "7g.79gb", 80896, 100))])
    status = describe(snapshot, READER).nodes[0].devices[0].mig
    assert (status.instances[0].size, status.largest_free) == (8, None)


def test_a_closed_dra_node_and_pods_that_wait_on_their_claims_say_why(capsys):
    def gated(name, annotations):
        manifest = pod(None, name, annotations, schedulerName=CLAIMS_SCHEDULER_NAME, schedulingGates=[{"name": GATE}])
        manifest["metadata"] |= {"namespace": "ml", "uid": name}
        return convert(manifest, Pod)

    pods = [gated("bad", {PROBLEM_ANNOTATION: "memory: \x1b[2J is no size"}), gated("new", {})]
    lines = shown(describe(look([dra_node(closed=True)], pods), READER), capsys)
    assert [line for line in lines if line.startswith(("node", "waiting"))] == [
        "node n: it takes no device pod, since its runtime has no CDI. Run aliquot doctor",
        r"waiting: ml/bad: its claims can't be served: memory: \x1b[2J is no size",
        "waiting: ml/new: the scheduler hasn't read its claims yet. If that lasts, run aliquot doctor.",
    ]


def test_a_cluster_without_dra_has_no_line_about_it(capsys):
    lines = shown(describe(look([node_object("old", "nvidia", 1)], []), READER), capsys)
    assert not [line for line in lines if "hand-off" in line or "MIG" in line]
