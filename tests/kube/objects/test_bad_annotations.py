"""A malformed annotation affects only its own node or pod."""

import json

import pytest
from msgspec.structs import replace

from aliquot.model.device import CORDON_ANNOTATION, INVENTORY_ANNOTATION
from tests.helpers import gpu, pod
from tests.kube.world import World, node_object

DEVICE = {"id": "bad/0", "kind": "nvidia", "model": "GPU", "index": 0, "memory_mib": 16000, "slots": 10, "cores": 100}
GRANT = "grant.aliquot.io/main"


def stored(*devices, version=1):
    return json.dumps({"version": version, "core_policy": "hard", "devices": devices})


MALFORMED = {
    "truncated": stored(DEVICE)[:-3],
    "wrong type": '{"version": 1, "devices": 7}',
    "deep": '{"x":' * 40_000,
    "newer": stored(DEVICE, version=3),
    "long version": '{"devices": [], "core_policy": "hard", "version": ' + "9" * 9000 + "}",
    "lone surrogate": stored(DEVICE | {"id": "\ud800"}),
    "comma in an id": stored(DEVICE | {"id": "bad/0,all"}),
    "long id": stored(DEVICE | {"id": "x" * 200_000}),
    "negative": stored(DEVICE | {"memory_mib": -1}),
    "vast": stored(DEVICE | {"memory_mib": 10**400}),
    "unknown kind": stored(DEVICE | {"kind": "abacus"}),
    "twice": stored(DEVICE, DEVICE),
    "too many": stored(*(DEVICE | {"id": str(n)} for n in range(129))),
    "no devices": stored(),
}
BAD_INVENTORIES = MALFORMED | {
    "no slots": stored(DEVICE | {"slots": 0}),
    "vast surplus": stored(DEVICE | {"surplus": ["x"] * 50_000}),
    "vast NUMA node": stored(DEVICE | {"numa": 10**400}),
}


def annotated(item, key, text):
    return replace(item, metadata=replace(item.metadata, annotations=item.metadata.annotations | {key: text}))


def takers(world):
    return {world.schedule(pod(gpu(mem=1000), name=f"p{n}")) for n in range(3)}


@pytest.mark.parametrize("case", BAD_INVENTORIES)
def test_a_node_with_a_bad_inventory_offers_nothing(case):
    bad = annotated(node_object("bad", "nvidia"), INVENTORY_ANNOTATION, BAD_INVENTORIES[case])
    assert takers(World(bad, node_object("good", "nvidia"))) == {"good"}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_pod_with_a_bad_grant_closes_its_own_node_until_it_ends(case):
    world = World(node_object("bad", "nvidia"), node_object("good", "nvidia", count=1))
    holder = annotated(world.create(pod(gpu(mem=1000), name="holder")), GRANT, MALFORMED[case])
    world._store(replace(holder, spec=replace(holder.spec, node_name="bad")))
    world.deliver()
    assert takers(world) == {"good"}
    world.delete("holder")
    world.deliver()
    assert world.schedule(pod(gpu(2))) == "bad"


def test_a_cordon_closes_only_the_devices_it_names_on_its_own_node():
    first = annotated(node_object("a", "nvidia"), CORDON_ANNOTATION, "b/0,\x00,{," * 20_000 + "a/1")
    world = World(first, node_object("b", "nvidia"))
    assert [world.schedule(pod(gpu(count), name=f"p{count}")) for count in (2, 1)] == ["b", "a"]


def test_devices_of_an_unknown_kind_are_named_in_the_log(caplog):
    other = annotated(node_object("other", "nvidia"), INVENTORY_ANNOTATION, stored(DEVICE | {"kind": "amd"}))
    assert takers(World(other, node_object("good", "nvidia"))) == {"good"}
    assert "node other has devices of the unknown kind 'amd'" in caplog.text
