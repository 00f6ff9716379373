"""`aliquot service install` and `uninstall`, under the real systemd."""

import shutil
import stat
import sysconfig
import venv
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster.systemd import Systemd
from tests.cluster.test_two_users import reachable_python  # noqa: F401
from tests.helpers import ROOT, eventually

UNIT = "/etc/systemd/system/aliquot.service"
SETTINGS = "/etc/aliquot/service.toml"
STATE = "/var/tmp/aliquot"
PACKAGES = sysconfig.get_path("purelib", "venv", {"base": "/opt/aliquot"})
AS_USER = "setpriv --reuid 4001 --regid 4001 --clear-groups"
ON_SIMULATOR = """
export ALIQUOT_SIM_DIR=/var/tmp/sim ALIQUOT_STATE_DIR=/var/tmp/sim/state LD_LIBRARY_PATH=/var/tmp/sim/lib:/tmp
"""
SIMULATE = f"""python -c '
import pathlib, aliquot.sim
aliquot.sim.Machine.create(pathlib.Path("/var/tmp/sim"), "1xA100-80GB")'
{ON_SIMULATOR}"""


@pytest.fixture
def machine(tmp_path_factory):
    """A machine with a copy of Aliquot in /opt/aliquot, which tests may spoil."""
    folder = tmp_path_factory.mktemp("venv")
    folder.chmod(0o755)
    venv.create(folder, symlinks=True)
    packages = folder / Path(PACKAGES).relative_to("/opt/aliquot")
    shutil.copytree(ROOT / "src/aliquot", packages / "aliquot")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "bin/aliquot").write_text("#!/opt/aliquot/bin/python\nfrom aliquot.cli.main import main\nmain()\n")
    (folder / "bin/aliquot").chmod(0o755)
    with closing(Systemd(tmp_path_factory.mktemp("systemd"), folder)) as machine:
        yield machine


def show(machine, name):
    return machine.run(f"systemctl show aliquot --value --property {name}")


def words_of_service(machine, name):
    return machine.path(f"/proc/{show(machine, 'MainPID')}/{name}").read_text().split("\0")


def ledger_of(machine, state=STATE):
    status = machine.path(f"{state}/ledger").stat()
    return status.st_uid, stat.S_IMODE(status.st_mode)


def test_a_job_in_the_services_cgroup_outlives_a_crash_an_upgrade_and_an_uninstall(machine):
    machine.run(f"umask 0; {AS_USER} mkdir -p {STATE}/ledger/jobs")
    assert STATE in machine.run("umask 077; aliquot service install")
    assert ledger_of(machine) == (0, 0o755)
    assert machine.run(f"systemd-analyze verify {UNIT}") == ""
    assert machine.run("systemctl is-enabled aliquot") == "enabled"
    assert machine.run(f"{AS_USER} aliquot service install --dry-run") == machine.run(f"cat {UNIT}")
    assert sorted(show(machine, "OOMPolicy,TasksMax,LimitMEMLOCK").split()) == ["continue", "infinity", "infinity"]
    procs = f"/sys/fs/cgroup{show(machine, 'ControlGroup')}/cgroup.procs"
    job = machine.run(f"setsid sleep 600 >/dev/null 2>&1 & echo $! | tee {procs}")

    first = show(machine, "MainPID")
    machine.run(f"kill -9 {first}")
    eventually(lambda: show(machine, "MainPID") not in ("0", first) and show(machine, "ActiveState") == "active")
    second = show(machine, "MainPID")
    machine.run(f"sed -i 's/^# devices = 2.5/devices = 1/' {SETTINGS}; systemctl reload aliquot")
    assert show(machine, "MainPID") == second

    machine.run("aliquot service install")
    assert show(machine, "MainPID") not in ("0", second)

    assert "has been removed" in machine.run("aliquot service uninstall")
    assert show(machine, "LoadState") == "not-found"
    assert machine.run("find /etc/systemd /etc/tmpfiles.d -name 'aliquot*'") == ""
    assert ledger_of(machine) == (0, 0o777)
    assert "\ndevices = 1\n" in machine.path(SETTINGS).read_text()
    assert machine.path(f"/proc/{job}/cmdline").read_text().startswith("sleep")
    assert "No service was installed" in machine.run("aliquot service uninstall")


def test_the_service_starts_a_users_queued_job_which_outlives_it(machine):
    machine.run("useradd --uid 4001 --no-create-home first")
    machine.run(SIMULATE + "aliquot service install")
    script = "id -un; cat /proc/self/cgroup; until [ -e /tmp/go ]; do sleep 0.1; done; echo done"

    def as_user(*arguments):
        return machine.run(f'{ON_SIMULATOR}cd /; {AS_USER} aliquot "$@"', *arguments)

    as_user("run", "--detach", "--", "sleep", "600")
    as_user("run", "--detach", "--", "sh", "-c", script)
    eventually(machine.path("/var/tmp/sim/state/user-4001/active/1/spawned").exists)
    machine.run("systemctl stop aliquot")
    # As a reboot would. This machine's /proc has only its own processes.
    pids = [path.name for path in machine.path("/proc").glob("[0-9]*") if path.stat().st_uid == 4001]
    machine.run('kill -STOP "$@"; kill -KILL "$@"', *pids)
    machine.run("systemctl start aliquot")
    output = machine.path("/var/tmp/sim/state/user-4001/active/2/output")
    eventually(lambda: "aliquot.service" in output.read_text(), ignoring=FileNotFoundError)

    machine.run("systemctl restart aliquot")
    machine.run("aliquot service uninstall")
    machine.run("touch /tmp/go")
    lines = as_user("logs", "--follow", "2").splitlines()
    assert (lines[0], lines[-1]) == ("first", "done")
    assert as_user("run", "--", "printenv", "ALIQUOT_JOB_ID") == "3"


def test_odd_paths_reach_the_service_as_they_are_and_are_remembered_and_never_aged_out(machine):
    state = "/var/tmp/a%h$HOME\"'\\n[é]{a,b};"
    settings = '/etc/my lab/%n ${PATH} "x\\t;.toml'
    machine.run('ALIQUOT_STATE_DIR="$1" aliquot service install --config "$2"', state, settings)
    machine.run("aliquot service install")
    assert f"ALIQUOT_STATE_DIR={state}" in words_of_service(machine, "environ")
    assert settings in words_of_service(machine, "cmdline")
    assert "uninstall` first" in machine.run("ALIQUOT_STATE_DIR=/var/tmp/other aliquot service install", status=2)

    folders = [f"{state}/user-4001", f"{state}-user-4001", "/var/tmp/unrelated"]
    machine.run('for folder; do mkdir "$folder"; touch "$folder/log"; done', *folders)
    machine.run("echo 'd /var/tmp 1777 root root 0' > /etc/tmpfiles.d/age.conf")
    machine.run("systemd-tmpfiles --clean /etc/tmpfiles.d/age.conf /etc/tmpfiles.d/aliquot.conf")
    assert [machine.path(f"{folder}/log").exists() for folder in folders] == [True, True, False]

    machine.run("aliquot service uninstall")
    assert ledger_of(machine, state) == (0, 0o777)


def test_the_simulators_libraries_are_passed_on_and_no_others(machine):
    machine.run(SIMULATE + "aliquot service install")
    assert {"LD_LIBRARY_PATH=/var/tmp/sim/lib", "ALIQUOT_SIM_DIR=/var/tmp/sim"} < {
        *words_of_service(machine, "environ")
    }
    assert ledger_of(machine, "/var/tmp/sim/state") == (0, 0o755)


def test_what_is_unsafe_or_wrong_is_refused_before_anything_is_written(machine):
    module = f"{PACKAGES}/aliquot/host/limits.py"
    cases = [
        (f"chown 4001 {module}", f"chown 0 {module}", "limits.py belongs to the user 4001"),
        (f"chmod g+w {PACKAGES}", f"chmod g-w {PACKAGES}", "site-packages can be written by its group"),
        ("chown 4001 /opt", "chown 0 /opt", "/opt belongs to the user 4001"),
        ("chmod 666 /opt/aliquot/pyvenv.cfg", "chmod 644 /opt/aliquot/pyvenv.cfg", "pyvenv.cfg can be written"),
        (f"ln -s /tmp/later.py {PACKAGES}/x.py", f"rm {PACKAGES}/x.py", "/tmp can be written by everyone"),
        (f"chmod 600 {module}", f"chmod 644 {module}", "limits.py is closed to other users"),
        ("chmod 700 /opt", "chmod 755 /opt", "/opt is closed to other users"),
        (f"cp -r {PACKAGES}/aliquot /run; export PYTHONPATH=/run", "true", "only through PYTHONPATH"),
        ("mkdir -m 777 /etc/aliquot", "chmod 755 /etc/aliquot", "who could then change the settings"),
        (f"echo 'device = 1' > {SETTINGS}", f"rm {SETTINGS}", "Did you mean devices?"),
        ("mv /run/systemd/system /run/away", "mv /run/away /run/systemd/system", "systemd is not running"),
        (f"echo '[Unit]' > {UNIT}", f"rm {UNIT}", "was not written by this Aliquot"),
        ("systemctl --quiet mask aliquot", "systemctl --quiet unmask aliquot", "systemctl unmask aliquot"),
    ]
    for spoil, mend, message in cases:
        assert message in machine.run(f"{spoil}; aliquot service install", status=2)
        machine.run(mend)
        assert machine.run("find /etc /var/tmp -name 'aliquot.*' -o -name service.toml -o -name ledger") == ""
    for action in ("install", "uninstall"):
        assert "with sudo" in machine.run(f"{AS_USER} aliquot service {action}", status=2)


def test_a_service_that_cannot_start_says_why_and_can_be_uninstalled(machine):
    machine.run(f"{AS_USER} ln -s /etc {STATE}")
    assert "is a link that another user made" in machine.run("aliquot service install", status=1)
    machine.run("aliquot service uninstall")
    assert show(machine, "LoadState") == "not-found"
