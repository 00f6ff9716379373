"""Sets the service up under systemd, and takes it away again."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.host.daemon.own_code import check_own_code, why_not_only_roots
from aliquot.host.daemon.settings import DEFAULT_PATH, TEMPLATE, read_settings
from aliquot.host.daemon.takeover import hand_back
from aliquot.host.daemon.unit import Installation, installation_in, tmpfiles_text, unit_text
from aliquot.host.state import STATE_VARIABLE, ledger_path, why_unfit_for_a_ledger
from aliquot.sim import Machine
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError, InputError

INSTALLATION_VERSION = 1
UNIT_PATH = Path("/etc/systemd/system/aliquot.service")
TMPFILES_PATH = Path("/etc/tmpfiles.d/aliquot.conf")

_SYSTEMD_IS_RUNNING = Path("/run/systemd/system")
_SOCKET = "service/socket"
_ANSWER_WAIT_S = 30


def planned_unit(config: Path | None) -> str:
    """Return the unit that `install` would write. Anyone may ask."""
    with _explained():
        return unit_text(sys.executable, _plan(config))


def install(config: Path | None) -> Installation:
    """Write the service's files, and start it or start it again. Nothing is written until all has been checked."""
    _require_root("install")
    if not _SYSTEMD_IS_RUNNING.is_dir():
        raise InputError("systemd is not running here. Have your init system run `aliquot service serve` as root.")
    with _explained():
        plan = _plan(config)
        unit = unit_text(sys.executable, plan)
        settings = Path(plan.config)
        if problem := why_not_only_roots(settings):
            raise InputError(f"{problem}, who could then change the settings. Keep them in {DEFAULT_PATH}.")
        simulator = plan.variables.get("LD_LIBRARY_PATH")
        problem = why_not_only_roots(Path(simulator)) if simulator else None
        if problem:
            raise InputError(f"{problem}, and root would load the simulator from it. Start aliquot sim as root.")
        check_own_code()

        if not settings.exists():
            _write(settings, TEMPLATE)
        _write(TMPFILES_PATH, tmpfiles_text(Path(plan.state)))
        _write(UNIT_PATH, unit)
        _systemctl("daemon-reload")
        _systemctl("enable", UNIT_PATH.name)
        _start(Path(plan.state))
    return plan


def uninstall() -> bool:
    """Stop the service and open the ledger to all users. Return whether there was a unit."""
    _require_root("uninstall")
    with _explained():
        installed = _installed()
        state = Path(installed.state) if installed else ledger_path().parent
        has_systemd = _SYSTEMD_IS_RUNNING.is_dir()
        if installed:
            _systemctl("disable", UNIT_PATH.name)
        if installed and has_systemd:
            _systemctl("stop", UNIT_PATH.name)
        if _answers(state):
            raise InputError(f"a service that this unit did not start is listening on {state / _SOCKET}. Stop it.")
        hand_back(state)
        if not installed:
            return False
        # Last, since the unit says where the state folder is, should this have to be run again.
        TMPFILES_PATH.unlink(missing_ok=True)
        UNIT_PATH.unlink()
        if has_systemd:
            _systemctl("daemon-reload")
    return True


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AliquotError(f"{error.filename or UNIT_PATH}: {error.strerror}. Put that right, and try again.") from None


def _require_root(action: str) -> None:
    if os.geteuid():
        raise InputError(f"only root can {action} the service. Run this with sudo.")


def _installed() -> Installation | None:
    try:
        installed = installation_in(UNIT_PATH.read_bytes())
    except FileNotFoundError:
        return None
    if UNIT_PATH.resolve() == Path(os.devnull):
        raise InputError("the service is masked. Run: systemctl unmask aliquot")
    if installed is None or installed.version != INSTALLATION_VERSION:
        raise InputError(f"{UNIT_PATH} was not written by this Aliquot. Stop that service, and remove the file.")
    return installed


def _plan(config: Path | None) -> Installation:
    """Whatever is not given stays as it was installed."""
    installed = _installed()
    state = ledger_path().parent
    variables = {}
    if os.environ.get(STATE_VARIABLE):
        variables = {**_simulator_variables(), STATE_VARIABLE: str(state)}
        if installed and installed.state != str(state):
            raise InputError(
                f"the service is installed for {installed.state}, and {STATE_VARIABLE} is {state}. "
                "Unset the variable, or to move the service, run `aliquot service uninstall` first."
            )
    elif installed:
        state = Path(installed.state)
        variables = installed.variables
    if problem := why_unfit_for_a_ledger(state):
        raise InputError(problem)

    if config is None:
        config = Path(installed.config) if installed else DEFAULT_PATH
    if os.path.lexists(config):
        read_settings(config)
    return Installation(INSTALLATION_VERSION, str(state), str(config.absolute()), variables)


def _simulator_variables() -> dict[str, str]:
    with suppress(InputError):  # This machine is real.
        return Machine.current().environment({})
    return {}


def _write(path: Path, text: str) -> None:
    before = os.umask(0o022)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    finally:
        os.umask(before)
    write_atomically(path, os.fsencode(text), 0o644)


def _systemctl(*arguments: str) -> None:
    result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise AliquotError(f"systemctl {' '.join(arguments)} failed: {' '.join(result.stderr.split())}")


def _start(state: Path) -> None:
    began = time.time()
    with suppress(AliquotError):  # The service's own words say more than systemctl's.
        _systemctl("restart", UNIT_PATH.name)
        deadline = time.monotonic() + _ANSWER_WAIT_S
        while time.monotonic() < deadline:
            if _answers(state):
                return
            time.sleep(0.1)
    raise AliquotError(
        f"the service did not start.{_last_words(began)} systemd keeps trying: see `journalctl -u aliquot`, "
        "or go back with `aliquot service uninstall`."
    )


def _last_words(since: float) -> str:
    """Return a sentence with the last line that the service has logged, or nothing."""
    query = ["journalctl", "--quiet", "--identifier=aliquot", f"--since=@{since:.6f}", "--output=cat"]
    with suppress(OSError):
        subprocess.run(["journalctl", "--sync"], capture_output=True)
        if lines := subprocess.run(query, capture_output=True, text=True, errors="replace").stdout.splitlines():
            return f' It said: "{lines[-1].removeprefix("aliquot: ")}"'
    return ""


def _answers(state: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(1)
        try:
            # By way of a descriptor, since a socket's address holds only 107 bytes.
            descriptor = os.open(state / _SOCKET, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return False
        try:
            is_roots = os.fstat(descriptor).st_uid == 0
            return is_roots and client.connect_ex(f"/proc/self/fd/{descriptor}") == 0
        finally:
            os.close(descriptor)
