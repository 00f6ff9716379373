"""The DCGM client, against an engine in its own process and against one that it connects to."""

import sys
import textwrap

import pytest

from tests.lab import python

PRELUDE = """
from aliquot.drivers.nvidia.dcgm import HostEngine
from aliquot.sim import Machine
from tests.helpers import eventually
machine, engine = Machine.current(), HostEngine(sys.argv[1] or None)
def read(*fields, profiling=True, health=False):
    return engine.read(fields, 0.1, profiling=profiling, health=health)
def figure(field, **options):
    return read(field, **options).gpus[0].fields[field]
def settled(field, **options):
    return eventually(lambda: (value := figure(field, **options)) != "no_sample_yet" and [value])[0]
HEAT, XID, MEMORY_SIZE, SM_ACTIVE, SWITCH_HEAT, LINK_TX, CPU_USE = 150, 230, 250, 1002, 858, 780, 1100
"""


@pytest.fixture(params=["embedded", "remote"])
def ask(request, new_lab):
    lab = new_lab("2xA100-80GB")
    address = ""
    if request.param == "remote":
        address = lab.spawn([sys.executable, "-m", "aliquot.sim.hostengine", 0]).stdout.readline().strip()
    return lambda script: lab.spawn([*python(PRELUDE + textwrap.dedent(script)), address]).hear()


def test_fields_of_every_type_and_those_that_do_not_exist(ask):
    assert ask("""
        machine.set_temperature(0, 61)
        tell([settled(field) for field in (HEAT, MEMORY_SIZE, 160, 1, 390, 9999)])
    """) == [61, 81920, 400.0, "580.65.06", "not_supported", "not_supported"]


def test_profiling_gives_way_to_a_profiler_and_comes_back(ask):
    assert ask("""
        other_client = HostEngine(sys.argv[1] or None)
        sys.argv[1] and other_client.read([SM_ACTIVE], 0.1, profiling=True, health=False)
        seen = [settled(SM_ACTIVE), figure(SM_ACTIVE, profiling=False)]
        machine.set_profiler(0)
        seen.append(settled(SM_ACTIVE))
        machine.set_profiler(0, running=False)
        tell([*seen, settled(SM_ACTIVE)])
    """) == [0, "paused", "in_use", 0]


@pytest.mark.parametrize(("model", "profiled"), [("A100-80GB", "not_supported"), ("H100-80GB", 0)])
def test_before_hopper_profiling_needs_nvperf_and_other_fields_do_not(new_lab, model, profiled):
    lab = new_lab(model)
    (lab.machine.libraries / "libnvperf_dcgm_host.so").unlink()
    script = PRELUDE + "machine.set_temperature(0, 61); tell([settled(SM_ACTIVE), settled(HEAT)])"
    assert lab.spawn([*python(script), ""]).hear() == [profiled, 61]


def test_each_xid_is_given_once_and_fails_the_health_check(ask):
    codes, later, failures = ask("""
        read(XID, health=True)
        for code in (31, 48, 31):
            machine.raise_xid(1, code)
        codes = []
        eventually(lambda: codes.extend(read(XID, health=True).gpus[1].xids) or len(codes) >= 3)
        now = read(XID, HEAT, health=True)
        tell([codes, now.gpus[1].xids, [{h.watch: h.result for h in now.health[g.uuid] if h.result} for g in now.gpus]])
    """)
    assert (codes, later, failures) == ([31, 48, 31], [], [{}, {"MEM": 10, "ALL": 20}])


def test_switches_links_and_cpus_have_dcgm_exporters_labels(ask):
    parts = ask("""
        machine.set_dcgm_parts(switches=2, cpus=1)
        def parts():
            found = read(SWITCH_HEAT, LINK_TX, CPU_USE).parts
            named = {" ".join(f"{k}={v}" for k, v in part.labels): [*part.fields.values()] for part in found}
            return "no_sample_yet" not in str(named) and named
        tell(eventually(parts))
    """)
    assert len(parts) == 2 + 2 * 3 + 1 + 4
    wanted = {"nvswitch=nvswitch1": [42], "nvlink=2 nvswitch=nvswitch1": [1002], "cpucore=3 cpu=0": [0.125]}
    assert wanted.items() <= parts.items()


def test_mig_instances_have_their_own_memory(ask):
    small, large = ask("""
        machine.add_instance(0, "1g.10gb"), machine.add_instance(0, "3g.40gb")
        settled(MEMORY_SIZE)
        tell(sorted([i.profile, i.share, i.fields[MEMORY_SIZE]] for i in read(MEMORY_SIZE).gpus[0].instances))
    """)
    assert small == ["1g.10gb", 1 / 7, pytest.approx(10240, rel=0.06)]
    assert large == ["3g.40gb", 3 / 7, pytest.approx(40960, rel=0.06)]
