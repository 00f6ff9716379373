"""The text of the service's systemd unit, and of its entry in tmpfiles.d."""

import os
import re
from pathlib import Path

import msgspec

from aliquot.support.errors import InputError

_RECORD = "# Installed with: "

_UNIT = """\
# `aliquot service install` writes this file, and reads the next line. Make your changes with: systemctl edit aliquot
{record}

[Unit]
Description=Aliquot's queue for this machine's GPUs and NPUs
# Jobs that start at boot need the driver, and their users' accounts and homes.
After=nvidia-persistenced.service nss-user-lookup.target remote-fs.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/sh -c "kill -HUP $MAINPID"
{environment}Restart=always
RestartSec=2
SyslogIdentifier=aliquot

# Users' jobs may be among this unit's processes. They outlive the service, and inherit any limit or sandbox set here.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
LimitMEMLOCK=infinity
LimitNOFILE=65536:524288

[Install]
WantedBy=multi-user.target
"""


class Installation(msgspec.Struct, frozen=True):
    """What an upgrade and an uninstall must know, though sudo passes them none of the variables."""

    version: int
    state: str
    config: str
    variables: dict[str, str]


def unit_text(python: str, installation: Installation) -> str:
    if re.search(r"""["'\\$]""", python):
        raise InputError(f"{python}: systemd can't run a path with a quote, backslash or $. Install Aliquot elsewhere.")
    # With -I, neither a variable nor the current folder adds to what root imports.
    words = [python, "-I", "-m", "aliquot", "service", "serve", "--config", installation.config]
    command = " ".join(_quoted(word).replace("$", "$$") for word in words)
    assignments = [_quoted(f"{name}={value}") for name, value in installation.variables.items()]
    environment = "".join(f"Environment={assignment}\n" for assignment in assignments)
    record = _RECORD + msgspec.json.encode(installation).decode()
    return _UNIT.format(record=record, command=command, environment=environment)


def installation_in(text: bytes) -> Installation | None:
    """Return what a unit was written from, or None if it is not ours."""
    for line in text.splitlines():
        if line.startswith(_RECORD.encode()):
            try:
                return msgspec.json.decode(line[len(_RECORD) :], type=Installation)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return None
    return None


def tmpfiles_text(state: Path) -> str:
    lines = ["# Keeps systemd-tmpfiles from removing the files of Aliquot's jobs when they get old."]
    for path in sorted({str(state), os.path.realpath(state)}):
        # Versions of systemd differ in how they unescape a pattern, and a wildcard needs no escape.
        pattern = re.sub(r"""[\s"'\\%*\[\]{}]""", "?", path)
        lines += [f"x {pattern}", f"x {pattern}-user-*"]
    return "\n".join(lines) + "\n"


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError(f"{word!r} has a character that a systemd unit can't hold. Choose another path.")
    if re.fullmatch(r"[\w/.=-]+", word, re.ASCII):
        return word
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
