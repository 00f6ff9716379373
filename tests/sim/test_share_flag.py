"""Who may set an Ascend chip's share flag, and whom it lets in."""

import json
import shlex

import pytest

from tests.cann import python
from tests.helpers import needs_user_namespaces

FLAGS = """
    from aliquot.drivers.ascend.dcmi import ChipInUseError, Dcmi
    from aliquot.drivers.errors import DriverError
    from aliquot.sim import Machine
    machine, dcmi = Machine.current(), Dcmi()
    chips = dcmi.addresses()
    def attempt(function, *arguments):
        try:
            return function(*arguments)
        except DriverError as error:
            return "in use" if isinstance(error, ChipInUseError) else error.status
    flags = lambda: [attempt(dcmi.is_shared, chip) for chip in chips]
"""

# Another root, with only these device files, and no capabilities.
CONTAINER = """
    set -e
    root=$1; devices=$2; shift 2
    mount -t tmpfs none $root
    for entry in /*; do
        if [ -L $entry ]; then cp -P $entry $root
        elif [ -d $entry ] && [ $entry != /dev ]; then mkdir $root$entry; mount --rbind $entry $root$entry; fi
    done
    mkdir $root/dev
    for name in _manager $devices; do touch $root/dev/davinci$name; done
    exec $(PATH=$PATH:/usr/sbin command -v chroot) $root env -C $PWD setpriv --bounding-set=-all --inh-caps=-all "$@"
"""
OPEN = """
    count = c_int()
    status = call("rtGetDeviceCount", byref(count))
    tell(status or [new("rtGetDevicePhyIdByIndex", number, at=1) for number in range(count.value)])
    pause()
"""


def told(lab, script):
    return json.loads(lab.spawn(python(FLAGS + script)).finish()[0])


def test_only_root_on_bare_metal_sets_it_and_not_while_a_container_has_the_chip(new_lab):
    script = """
    found = []
    for host in ({"as_root": False}, {"virtual_machine": True}, {}):
        machine.set_ascend_host(**host)
        found += [attempt(dcmi.set_shared, chips[0], True), flags()]
    machine.occupy_npu(2)
    found += [attempt(dcmi.set_shared, chips[0], value) for value in (True, False)]
    machine.set_ascend_driver("25.2.0")
    tell([*found, flags(), attempt(dcmi.dies_work_apart)])
    """
    off, on = [False, False], [True, False]
    expected = [-8002, off, -8002, off, None, on, None, "in use", [-8255, -8255], -8255]
    assert told(new_lab("2xAscend910B3"), script) == expected


@pytest.mark.parametrize(
    ("devices", "expected"), [("4xAscend910C", [True, True, False, False]), ("2xAscend950PR", [True, False])]
)
def test_a_910cs_dies_get_it_together_and_a_950_through_the_newer_calls(new_lab, devices, expected):
    assert told(new_lab(devices), "    dcmi.set_shared(chips[0], True); tell(flags())") == expected


@needs_user_namespaces
def test_a_second_container_is_kept_out_of_an_unshared_chip_and_the_host_never(new_lab, tmp_path):
    lab = new_lab("4xAscend910C")

    def container(physical_ids, script=OPEN):
        unshare = shlex.split("unshare --map-root-user --mount sh -c")
        return lab.spawn([*unshare, CONTAINER, "sh", tmp_path, physical_ids, *python(script)])

    first = container("1 0")
    assert first.hear() == [0, 1]
    assert container("1 2").hear() == 507899
    assert lab.spawn(python(OPEN)).hear() == [1, 0, 3, 2]
    assert told(lab, "    tell(attempt(dcmi.set_shared, chips[0], True))") == "in use"

    first.finish()
    assert told(lab, "    tell(attempt(dcmi.set_shared, chips[0], True))") is None
    assert [container("1").hear() for _ in range(2)] == [[1], [1]]

    cards = FLAGS + "    tell(len({chip.card for chip in chips}))"
    assert container("1", cards).hear() == 0
    assert told(lab, "    dcmi.let_dies_work_apart(); tell(dcmi.dies_work_apart())") is True
    assert container("1", cards).hear() == 1
