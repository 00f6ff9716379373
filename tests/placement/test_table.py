"""The table as nodes come and go."""

import pickle

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.placement.table import Table

GPUS = (Device("gpu", "nvidia", "T4", index=0, memory_mib=16000, slots=10),)


def test_nodes_that_came_and_went_leave_nothing_behind():
    fleet = Fleet(Config())
    table = Table(fleet)
    for name, devices in (("staying", GPUS), ("departed", GPUS), ("departed", ())):
        fleet.set_node(Node(name, devices))
        table.sync()
    # Pickling the table's containers finds a name wherever in them it is kept.
    everything = pickle.dumps([value for value in vars(table).values() if isinstance(value, dict | list | set)])
    assert b"staying" in everything
    assert b"departed" not in everything


def test_ties_still_go_to_the_earlier_node_after_others_have_left():
    fleet = Fleet(Config())
    placer = Placer(fleet, POLICIES["binpack"])
    job = JobRequest((ContainerRequest("main", Request("nvidia")),))
    for name in ("gone-1", "gone-2", "older"):
        fleet.set_node(Node(name, GPUS))
    assert placer.place(job).node == "gone-1"
    for name in ("gone-1", "gone-2"):
        fleet.set_node(Node(name, ()))
    fleet.set_node(Node("newer", GPUS))
    assert placer.place(job).node == "older"
