"""tests/cluster/test_takeover.py has the case of hidepid, which needs a second account."""

import json
import os
import pwd
import sys
import textwrap

from tests.helpers import needs_user_namespaces
from tests.lab import python

USER = pwd.getpwuid(os.getuid()).pw_name
CONTAINER = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
HOLD = "import os; start(); allocate(1000); tell(os.getpid()); pause()"
PRELUDE = """
import msgspec, os
from aliquot.host.machine import Machine
from aliquot.host.outsiders import outsiders
machine = Machine()
ids = [device.id for device in machine.scan.devices]
def show(*cases): print(msgspec.json.encode([outsiders(machine, case) for case in cases]).decode())
"""


def look(lab, script, wrapper=(), **options):
    command = [*wrapper, sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    return json.loads(lab.spawn(command, **options).finish()[0])


def test_a_process_is_an_outsider_unless_a_job_of_that_gpu_started_it(new_lab):
    lab = new_lab("2xA100-80GB")
    parent = lab.spawn(["sh", "-c", '"$@"; true', "sh", *python(HOLD), "--token=secret"], {"CUDA_VISIBLE_DEVICES": "1"})
    pid = parent.hear()
    cases = f"{{}}, {{ids[0]: [{pid}]}}, {{ids[1]: [os.getpid()]}}, {{ids[1]: [{pid}]}}, {{ids[1]: [{parent.pid}]}}"
    alone, granted_another, beside_a_job, listed, child = look(lab, f"show({cases})")
    (found,) = alone
    program = os.path.basename(sys.executable)
    assert (found["pid"], found["user"], found["program"], found["index"]) == (pid, USER, program, 1)
    assert 1000 <= found["memory_mib"] < 2000
    assert granted_another == beside_a_job == alone
    assert listed == child == []


def test_a_process_that_ends_while_it_is_looked_at_is_left_out(lab):
    script = f"""
        import subprocess
        holder = subprocess.Popen({python(HOLD)!r}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        holder.stdout.readline()
        read = machine.memory_use
        def read_and_end(device):
            use = read(device)
            assert holder.returncode is not None or holder.pid in use.compute_bytes
            holder.kill(), holder.wait()
            return use
        machine.memory_use = read_and_end
        show({{}})
    """
    assert look(lab, script) == [[]]


@needs_user_namespaces
def test_in_a_container_nobody_is_named_and_a_gpu_with_jobs_has_no_outsiders(lab):
    lab.spawn(python(HOLD)).hear()
    (found,), with_a_job = look(lab, "show({}, {ids[0]: [os.getpid()]})", CONTAINER)
    assert (found["user"], found["program"], with_a_job) == (None, None, [])


@needs_user_namespaces
def test_in_a_container_a_process_that_only_has_the_same_id_is_not_blamed(lab):
    script = """
        import subprocess
        from aliquot.drivers.base import MemoryUse
        innocent = subprocess.Popen(["sleep", "600"])
        machine.memory_use = lambda device: MemoryUse({innocent.pid: 2**20}, 0)
        show({})
    """
    ((found,),) = look(lab, script, CONTAINER)
    assert (found["user"], found["program"], found["memory_mib"]) == (None, None, 1)
