import grp
import pwd
import re

import pytest

from aliquot.host.daemon import settings
from aliquot.host.daemon.settings import TEMPLATE, Settings, read_settings
from aliquot.host.limits import UserLimits
from aliquot.support.errors import InputError

NOBODY = pwd.getpwnam("nobody")
LAB = """\
devices = 1.5
running_jobs = 4
waiting_jobs = 100
default_time = "12h"
max_time = "2d"

[users.nobody]
devices = "unlimited"
max_time = "7-00:00:00"

[users.4001]
waiting_jobs = 0
max_time = "1h"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "service.toml").write_bytes(text.encode(encoding))
        return read_settings(tmp_path / "service.toml")

    return read


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_user_inherits_what_their_table_leaves_out(read, encoding, newline):
    limits = read(LAB.replace("\n", newline), encoding).limits
    assert limits.of(4002) == UserLimits(1.5, 4, 100, 12 * 3600, 2 * 86400)
    assert limits.of(NOBODY.pw_uid) == UserLimits(None, 4, 100, 12 * 3600, 7 * 86400)
    assert limits.of(4001) == UserLimits(1.5, 4, 0, 3600, 3600)


def test_only_the_default_file_may_be_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "DEFAULT_PATH", tmp_path / "default.toml")
    assert read_settings(None) == read_settings(tmp_path / "default.toml") == Settings()
    with pytest.raises(InputError, match=r"other\.toml: No such file"):
        read_settings(tmp_path / "other.toml")
    (tmp_path / "default.toml").symlink_to("gone")
    with pytest.raises(InputError, match="No such file"):
        read_settings(tmp_path / "default.toml")


def test_administrators_are_root_and_the_listed_users_and_groups(read):
    def administrators(text):
        return [uid for uid in (0, 4001, NOBODY.pw_uid) if read(text).is_administrator(uid)]

    group = grp.getgrgid(NOBODY.pw_gid).gr_name
    assert administrators("") == [0]
    assert administrators("administrators = [4001]") == [0, 4001]
    assert administrators('administrators = ["nobody"]') == [0, NOBODY.pw_uid]
    assert administrators(f'administrators = ["@{group}"]') == [0, NOBODY.pw_uid]
    assert administrators('administrators = ["@4001"]') == [0]


def test_the_template_sets_nothing_until_its_lines_are_uncommented(read):
    assert read(TEMPLATE) == Settings()
    limits = read(re.sub("(?m)^# ", "", TEMPLATE).replace("@sudo", "@root")).limits
    assert limits.of(0) == UserLimits(4, 8, 1000, 12 * 3600, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-time = '1h'", "unknown key max-time. Did you mean max_time?"),
        ("[user.nobody]", "Did you mean users?"),
        ("[users.nobody]\ndevice = 1", "users.nobody: unknown key device. Did you mean devices?"),
        ("[users.nobody]\ndevices = true", "users.nobody: devices: expected"),
        ("[users.nobody]\nadministrators = []", "Move it to the top"),
        ("[users]\ndevices = 1", "users.devices: this is no user's table"),
        ("[users.no.body]", '[users."no.body"]'),
        ("[users.nobdy]", "users.nobdy: this machine has no user 'nobdy'"),
        ("[users.root]\n[users.0]", "users.0: an earlier table"),
        ("administrators = ['%root']", 'Write a group as "@NAME"'),
        ("administrators = ['@no-such']", "administrators: this machine has no group 'no-such'"),
        ('administrators = ["a\\u0000"]', "has no user"),
        ("administrators = 'root'", "administrators: expected a list"),
        ("devices = -1", "devices: -1 can't be a limit"),
        ("devices = nan", "devices: nan can't be a limit"),
        ("devices = '1,5'", "devices: '1,5' is no number"),
        ("running_jobs = 1.5", "running_jobs: 1.5 is no whole number"),
        ("max_time = 12", "max_time: '12' is no duration"),
        ("max_time = 'none'", 'For no limit, write "unlimited"'),
        ("max_time = 12h", "line 1"),
        ("default_time = '2h'\nmax_time = '1h'", "default_time, 2h, is longer than max_time"),
        ("max_time = '1h'\n[users.root]\ndefault_time = '2h'", "users.root: default_time, 2h, is longer"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(InputError, match=rf"service\.toml: .*{re.escape(message)}"):
        read(text)
