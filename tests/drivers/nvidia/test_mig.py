"""Offering a GPU in MIG mode, and making and removing its instances."""

import json
import re
import sys
import textwrap

import pytest

from aliquot.drivers.base import Partition
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.mig import offered_profiles
from aliquot.drivers.nvidia.mig_capabilities import capability_nodes
from aliquot.drivers.nvidia.mig_gpu import Instance, Profile
from aliquot.drivers.nvidia.scanner import NEEDS_DRA
from aliquot.sim.mig import write_capabilities
from aliquot.vendors.base import DeviceNode
from tests.helpers import ROOT

AGENT = """
import ctypes, json, random, pynvml
from msgspec import to_builtins
from aliquot.config.config import Config
from aliquot.drivers.errors import DriverError
from aliquot.drivers.registry import all_drivers
from aliquot.model.grant import Slice
from aliquot.model.kind import MigAllowList, Offer
from aliquot.sim import Machine
machine = Machine.current()
driver = next(driver for driver in all_drivers(Config()) if driver.vendor.name == "nvidia")
def scan(**offer): return driver.scan(Offer(**{"cuts_mig": True} | offer))
gpu = scan().devices[0]
partitioner = driver.partitioner
def create(profile, start, on=gpu):
    return partitioner.create(
        Slice(kind="nvidia", id=on.id, index=on.index, memory_mib=1, cores=1, mode="mig", template=profile, start=start)
    )
def refusal(function, *arguments):
    try: function(*arguments)
    except DriverError as error: return str(error)
def layout(index=0): return [[each.profile, each.start, bool(each.uuid)] for each in machine.instances(index)]
def tell(value): print(json.dumps(to_builtins(value)), flush=True)
"""


def agent(lab, script):
    """What the script tells."""
    output, _ = lab.spawn([sys.executable, "-c", AGENT + textwrap.dedent(script)]).finish()
    return [json.loads(line) for line in output.splitlines()]


def test_a_gpu_in_mig_mode_is_offered_by_its_plain_profiles_unscaled_and_only_under_dra(new_lab):
    lab = new_lab("A100-80GB:mig,A30:mig,A100-80GB")
    lab.machine.add_instance(0, "1g.10gb+me", 3)
    lab.machine.set_mig_mode(1, False, pending=True)
    lab.machine.set_mig_mode(2, True, pending=True)
    (a100, a30, plain), partitions, without_dra, allowed, unprivileged = agent(
        lab,
        """
        found = scan(memory_scaling=2, core_scaling=2)
        tell(found.devices)
        tell([[[each.template, each.start, each.size] for each in listed] for listed in found.partitions.values()])
        found = scan(cuts_mig=False)
        tell([found.devices[0].healthy, found.devices[0].notes, found.devices[0].mig, dict(found.partitions)])
        found = scan(mig_allow_lists=(MigAllowList(("A100", "A30"), ("3g.40gb",)),))
        tell([[[profile.name for profile in each.mig], each.notes[:1]] for each in found.devices[:2]])
        machine.set_privileged(False)
        tell(scan().devices[0])
        """,
    )
    assert [list(profile.values()) for profile in a100["mig"]] == [
        ["1g.10gb", 9856, 14, 1, [0, 1, 2, 3, 4, 5, 6]],
        ["1g.20gb", 19968, 14, 2, [0, 2, 4, 6]],
        ["2g.20gb", 19968, 28, 2, [0, 2, 4]],
        ["3g.40gb", 40192, 42, 4, [0, 4]],
        ["4g.40gb", 40192, 57, 4, [0]],
        ["7g.80gb", 80384, 100, 8, [0]],
    ]
    assert (a100["memory_mib"], a100.get("cores", 100), a100["slots"], a30["slots"]) == (80384, 100, 7, 4)
    assert (plain["memory_mib"], plain["cores"], plain.get("mig")) == (163840, 200, None)
    assert a30["notes"] == ["its next reset will turn MIG mode off"]
    assert plain["notes"] == ["its next reset will turn MIG mode on"]
    assert partitions == [[["1g.10gb+me", 3, 1]], []]
    assert without_dra == [False, [f"unhealthy: {NEEDS_DRA}"], [], {}]
    none_allowed = "unhealthy: the configuration allows none of its MIG profiles (1g.6gb, 2g.12gb, 4g.24gb)"
    assert allowed == [[["3g.40gb"], []], [[], [none_allowed]]]
    assert unprivileged["healthy"] is False
    assert "Insufficient Permissions. This needs root, and a privileged container." in unprivileged["notes"][0]


def test_no_more_starts_are_offered_than_a_profile_may_have_instances():
    small = Profile("1g.5gb", 19, 1, 14, 4864, most_instances=2, size=1, starts=(0, 1, 2))
    variants = [small._replace(name=f"1g.5gb{suffix}") for suffix in ("+me", "-me", "+gfx", "+me.all")]
    assert [(each.name, each.starts) for each in offered_profiles([*variants, small])] == [("1g.5gb", (0, 1))]
    with pytest.raises(DriverError, match="no plain MIG profile"):
        offered_profiles(variants)
    with pytest.raises(DriverError, match="more than 16 MIG positions"):
        offered_profiles([small._replace(starts=(0, 16))])


def test_making_and_removing_can_be_repeated_and_leaves_nothing_half_made(new_lab):
    told = agent(
        new_lab("H100-80GB:mig,H100-80GB"),
        """
        def half_make(start):
            placement = ctypes.byref(pynvml.c_nvmlGpuInstancePlacement_t(start, 1))
            pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(pynvml.nvmlDeviceGetHandleByIndex(0), 19, placement)
        large = create("3g.40gb", 0)
        half_make(4), half_make(5)
        tell([create("3g.40gb", 0) == large, layout()])
        create("1g.10gb", 4)
        partitioner.destroy(gpu, scan().partitions[gpu.id][2])
        tell(layout())

        tell([refusal(create, *place) for place in [("4g.40gb", 0), ("2g.20gb", 5), ("1g.10gb", None), ("9g", 0)]])
        tell(refusal(create, "1g.10gb", 0, scan().devices[1]))
        real = pynvml.nvmlGpuInstanceCreateComputeInstance
        pynvml.nvmlGpuInstanceCreateComputeInstance = lambda handle, id: real(handle, 99)
        tell([refusal(create, "1g.10gb", 6), len(layout())])
        pynvml.nvmlGpuInstanceCreateComputeInstance = real

        partitioner.destroy(gpu, large), partitioner.destroy(gpu, large)
        gone = partitioner.refresh(gpu, large)
        successor = create("4g.40gb", 0)
        partitioner.destroy(gpu, large)
        tell([gone, successor.id == large.id, layout()])

        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        tell([[each.in_use for each in scan().partitions[gpu.id]], refusal(partitioner.destroy, gpu, successor)])
        """,
    )
    repeated, completed, refusals, not_in_mig_mode, undone, succeeded, (in_use, kept) = told
    assert repeated == [True, [["3g.40gb", 0, True], ["1g.10gb", 4, False], ["1g.10gb", 5, False]]]
    assert completed == [["3g.40gb", 0, True], ["1g.10gb", 4, True]]
    assert refusals[0].endswith("since GPU instance 1 (3g.40gb at position 0) is in the way")
    assert refusals[1] == "a 2g.20gb instance can't start at position 5, only at 0, 2, 4"
    assert "can't start at position None" in refusals[2]
    assert refusals[3].startswith("GPU 0 has no MIG profile '9g'. It has 1g.10gb, ")
    assert not_in_mig_mode == "GPU 1 is not in MIG mode"
    assert undone == ["NVML can't make a 1g.10gb instance at position 6: Invalid Argument", 2]
    assert succeeded == [None, True, [["4g.40gb", 0, True], ["1g.10gb", 4, True]]]
    assert in_use == [True, False]
    assert "In use by another client. A program runs on it" in kept


def test_random_arrivals_and_departures_succeed_just_when_their_positions_are_free(new_lab):
    (made,) = agent(
        new_lab("A100-40GB:mig,H100-80GB:mig,A30:mig"),
        """
        rng, made = random.Random(19), 0
        for device in scan().devices:
            live = {}
            for _ in range(40):
                if live and rng.random() < 0.4:
                    partitioner.destroy(device, live.pop(rng.choice(list(live)))[0])
                profile = rng.choice(device.mig)
                place = profile.name, rng.choice(profile.starts)
                wanted = set(range(place[1], place[1] + profile.size))
                if place in live or not any(wanted & taken for _, taken in live.values()):
                    live[place] = create(*place, device), wanted
                    made += 1
                else:
                    assert "is in the way" in refusal(create, *place, device)
                assert sorted(layout(device.index)) == sorted([*place, True] for place in live)
            assert set(scan().partitions[device.id]) == {partition for partition, _ in live.values()}
        tell(made)
        """,
    )
    assert 40 < made < 110


def test_aliquot_never_switches_the_mode_or_resets_a_gpu():
    """NVML changes a GPU only through calls with these verbs. All that the product names are listed here."""
    changing = re.compile(r"nvml[A-Z]\w*?(?:Set(?!Create|Wait|Free)|Reset|Clear|Modify|Remove|Create|Destroy)\w*")
    switching = re.compile(r"--gpu-reset|--multi-instance-gpu|[\"']-mig[\"']")
    sources = [*ROOT.glob("src/aliquot/**/*.py"), *ROOT.glob("native/limiter/*/*.c"), *ROOT.glob("tests/gpu/*.py")]
    text = "\n".join(path.read_text() for path in sources)
    assert set(changing.findall(text)) == {
        "nvmlEventSetCreate",
        "nvmlDeviceCreateGpuInstanceWithPlacement",
        "nvmlGpuInstanceCreateComputeInstance",
        "nvmlComputeInstanceDestroy",
        "nvmlGpuInstanceDestroy",
        "nvmlDeviceSetMemoryLimits_v1",  # of one cgroup
    }
    assert changing.fullmatch("nvmlDeviceSetMigMode")
    assert not switching.search(text)


def partition(**changes):
    instance = Instance(3, "2g.20gb", start=0, size=2, gpu_minor=3, compute_id=3, is_bare=False)._replace(**changes)
    return Partition(instance.id, instance.profile, False, instance, instance.start)


def test_capabilities_have_the_numbers_that_the_nodes_proc_gives(tmp_path):
    write_capabilities(tmp_path, gpu_minors=4)
    majors = "Character devices:\n234 nvidia-caps-imex-channels\n{}\nBlock devices:\n9 nvidia-caps\n"
    (tmp_path / "proc/devices").write_text(majors.format("237 nvidia-caps"))
    assert capability_nodes(partition(), tmp_path) == (  # A real node has 439 for gpu3/gi3/ci3.
        DeviceNode("/dev/nvidia-caps/nvidia-cap435", major=237, minor=435),
        DeviceNode("/dev/nvidia-caps/nvidia-cap439", major=237, minor=439),
    )
    with pytest.raises(DriverError, match="gives no minor number for gpu4/gi3/access"):
        capability_nodes(partition(gpu_minor=4), tmp_path)
    with pytest.raises(DriverError, match=r"no compute instance fills the 2g\.20gb instance"):
        capability_nodes(partition(compute_id=None), tmp_path)
    (tmp_path / "proc/devices").write_text(majors.format("x nvidia-caps"))
    with pytest.raises(DriverError, match="devices lists no nvidia-caps"):
        capability_nodes(partition(), tmp_path)
    (tmp_path / "proc/devices").unlink()
    with pytest.raises(DriverError, match="devices can't be read"):
        capability_nodes(partition(), tmp_path)
