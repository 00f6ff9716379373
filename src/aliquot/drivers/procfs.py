"""What /proc says of a process. One that has exited, or that we may not look into, says nothing."""

import os
import pwd
import re
from functools import lru_cache


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def parent(pid: int) -> int | None:
    """Return a process's parent, or None if the process has gone or is a zombie."""
    # The program's name comes before these fields, in brackets, and may hold any character.
    _, _, after_name = read(pid, "stat").rpartition(b")")
    fields = after_name.split(maxsplit=2)
    if len(fields) < 3:
        return None
    state, parent_pid, _ = fields
    return None if state == b"Z" else int(parent_pid)


def real_uid(pid: int) -> int | None:
    match = re.search(rb"\nUid:\s+(\d+)", read(pid, "status"))
    return int(match[1]) if match else None


@lru_cache(1024)  # The answer may come from a directory server.
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
