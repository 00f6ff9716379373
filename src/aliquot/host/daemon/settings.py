"""The service's settings file: each user's limits, and who the administrators are."""

import grp
import math
import os
import pwd
import re
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aliquot.host.limits import Limits, UserLimits
from aliquot.support.documents import MAX_TOML_BYTES, convert, load_toml
from aliquot.support.errors import InputError, located
from aliquot.support.quantity import duration_s

DEFAULT_PATH = Path("/etc/aliquot/service.toml")

# With "# " taken from before each setting, this is a valid file wherever its users and its group exist.
TEMPLATE = """\
## Settings of Aliquot's service. After a change, run: systemctl reload aliquot
## A limit that is left out, or is "unlimited", does not apply.

## Who may cancel anyone's job, besides root. A group starts with @.
# administrators = ["@sudo"]

## The devices that one user may hold at once. A slice counts as its share of a device.
# devices = 2.5

## The jobs that one user may have at once.
# running_jobs = 8
# waiting_jobs = 1000

## The time limit of a job that has no --time, and the longest --time that is accepted.
# default_time = "12h"
# max_time = "7d"

## One user's exceptions, by name or by uid. Keep these tables last: every key below one belongs to it.
# [users.root]
# devices = 4
# max_time = "unlimited"
"""

_UNLIMITED = "unlimited"
_GROUP_MARK = "@"
_NUMERIC_ID = r"[0-9]{1,9}"


class Settings(Struct, frozen=True):
    limits: Limits = Limits()
    administrator_uids: frozenset[int] = frozenset()
    administrator_gids: frozenset[int] = frozenset()

    def is_administrator(self, uid: int) -> bool:
        """Groups are looked up at each call, so whoever leaves one loses the right at once."""
        if uid == 0 or uid in self.administrator_uids:
            return True
        if not self.administrator_gids:
            return False
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            return False
        return not self.administrator_gids.isdisjoint(os.getgrouplist(account.pw_name, account.pw_gid))


class _WrittenLimits(Struct, forbid_unknown_fields=True):
    """None is a key that was left out."""

    devices: float | str | None = None
    running_jobs: float | str | None = None
    waiting_jobs: float | str | None = None
    default_time: int | float | str | None = None
    max_time: int | float | str | None = None


class _File(_WrittenLimits):
    administrators: list[str | int] = []
    users: dict[str, _WrittenLimits] = {}


def read_settings(path: Path | None) -> Settings:
    """With no path, or no file at the default path, there are no limits and root is the only administrator."""
    if path is None or (path == DEFAULT_PATH and not os.path.lexists(path)):
        return Settings()
    with located(str(path)):
        try:
            with path.open("rb") as file:
                data = file.read(MAX_TOML_BYTES + 1)
        except OSError as error:
            raise InputError(f"{error.strerror}. Check the path.") from None
        document = load_toml(data)
        _check_user_tables(document.get("users"))
        written = convert(document, _File)
        limits = _limits(written)
        with located("administrators"):
            uids, gids = _administrators(written.administrators)
    return Settings(limits, uids, gids)


def _check_user_tables(users: Any) -> None:
    """Name the user whose table is wrong, which a check of the whole file's types does not."""
    if not isinstance(users, dict):
        return
    for name, table in users.items():
        with located(f"users.{name[:40]}"):
            if not isinstance(table, dict):
                raise InputError("this is no user's table. Put limits under [users.NAME], or for everyone at the top.")
            if "administrators" in table:
                raise InputError("administrators is not one user's setting. Move it to the top of the file.")
            for key, value in table.items():
                if isinstance(value, dict):
                    raise InputError(f'a name with a dot needs quotes, as in [users."{name[:40]}.{key[:40]}"].')
            convert(table, _WrittenLimits)


def _limits(written: _File) -> Limits:
    everyone = _overridden(UserLimits(), written)
    by_uid: dict[int, UserLimits] = {}
    for name, exceptions in written.users.items():
        with located(f"users.{name[:40]}"):
            uid = _uid_of(name)
            if uid in by_uid:
                raise InputError(f"an earlier table is also for the user with uid {uid}. Merge the two.")
            by_uid[uid] = _overridden(everyone, exceptions)
    return Limits(everyone, by_uid)


def _overridden(inherited: UserLimits, written: _WrittenLimits) -> UserLimits:
    changes: dict[str, Any] = {}
    for key, field, read in (
        ("devices", "devices", _amount),
        ("running_jobs", "running_jobs", _count),
        ("waiting_jobs", "waiting_jobs", _count),
        ("default_time", "default_time_s", duration_s),
        ("max_time", "max_time_s", duration_s),
    ):
        value = getattr(written, key)
        if value is None:
            continue
        if str(value).strip().lower() == _UNLIMITED:
            changes[field] = None
            continue
        try:
            changes[field] = read(value)
        except InputError as error:
            raise InputError(f'{key}: {error} For no limit, write "{_UNLIMITED}".') from None
    limits = replace(inherited, **changes)

    if limits.default_time_s is None or limits.max_time_s is None or limits.default_time_s <= limits.max_time_s:
        return limits
    if written.default_time is None:  # Everyone's default gives way to this user's own maximum.
        return replace(limits, default_time_s=limits.max_time_s)
    raise InputError(f"default_time, {written.default_time}, is longer than max_time. Shorten it, or raise max_time.")


def _amount(written: float | str) -> float:
    try:
        amount = float(written)
    except ValueError:
        raise InputError(f"{str(written)[:40]!r} is no number. Write one such as 2.") from None
    if amount < 0 or not math.isfinite(amount):
        raise InputError(f"{amount:g} can't be a limit. Write a number from 0 up.")
    return amount


def _count(written: float | str) -> int:
    amount = _amount(written)
    if not amount.is_integer():
        raise InputError(f"{amount} is no whole number. Round it.")
    return int(amount)


def _administrators(names: list[str | int]) -> tuple[frozenset[int], frozenset[int]]:
    """Return the ids of the users, and of the groups."""
    uids = set()
    gids = set()
    for written in names:
        name = str(written).strip()
        if name.startswith(_GROUP_MARK):
            gids.add(_gid_of(name.removeprefix(_GROUP_MARK)))
            continue
        try:
            uids.add(_uid_of(name))
        except InputError as error:
            raise InputError(f'{error} Write a group as "{_GROUP_MARK}NAME".') from None
    return frozenset(uids), frozenset(gids)


def _uid_of(name: str) -> int:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        if re.fullmatch(_NUMERIC_ID, name):
            return int(name)
        raise InputError(f"this machine has no user {name[:40]!r}. Correct the name, or remove it.") from None


def _gid_of(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        if re.fullmatch(_NUMERIC_ID, name):
            return int(name)
        raise InputError(f"this machine has no group {name[:40]!r}. Correct the name, or remove it.") from None
