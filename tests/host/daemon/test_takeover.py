"""With one account. tests/cluster/test_takeover.py has the cases that need another."""

import errno
import fcntl
import os
import stat
import threading

import pytest

from aliquot.host.daemon import takeover
from aliquot.host.daemon.folder import Folder
from aliquot.host.daemon.takeover import hand_back, take_over
from aliquot.support.errors import InputError
from tests.helpers import eventually

FOLDERS = {".": 0o1777, "service": 0o755, "ledger": 0o755, "ledger/jobs": 0o755, "ledger/board": 0o755}
FILES = {"ledger/ledger.sqlite": 0o600, "ledger/history.sqlite": 0o644, "ledger/profiling-paused.json": 0o644}
BOARD = "ledger/board/v1"


@pytest.fixture
def state(tmp_path):
    """As users leave it where there is no service."""
    state = tmp_path / "state"
    for name in (".", "ledger", "ledger/jobs", "ledger/jobs/7", "ledger/board"):
        (state / name).mkdir()
        (state / name).chmod(0o777)
    for name in (*FILES, BOARD, "ledger/jobs/7/lock"):
        (state / name).write_text(name)
        (state / name).chmod(0o666)
    return state


def assert_taken_over(state):
    assert {name: (state / name).lstat().st_mode - stat.S_IFDIR for name in FOLDERS} == FOLDERS
    assert (state / BOARD).lstat().st_mode == stat.S_IFREG | 0o666
    for name, mode in FILES.items():
        assert not os.path.lexists(state / name) or (state / name).lstat().st_mode == stat.S_IFREG | mode


def snapshot(folder):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in (folder, *folder.rglob("*"))}


def test_content_carries_over_and_old_handles_reach_only_the_board(state, tmp_path):
    os.link(state / "ledger/history.sqlite", tmp_path / "link")
    descriptors = [os.open(state / name, os.O_WRONLY) for name in (*FILES, BOARD)]
    take_over(state)
    for descriptor in descriptors:
        os.write(descriptor, b"LEDGER")
        os.close(descriptor)
    assert_taken_over(state)
    assert [(state / name).read_text() for name in FILES] == list(FILES)
    assert (state / BOARD).read_text() == "LEDGER/board/v1"
    assert (state / "ledger/jobs/7/lock").exists()


def test_a_second_call_changes_nothing_not_even_the_services_own_journal(state):
    take_over(state)
    (state / "ledger/ledger.sqlite-journal").touch()
    (state / "service/socket").touch()
    before = snapshot(state)
    take_over(state)
    assert snapshot(state) == before


def test_a_new_folder_and_its_parents_are_made_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        take_over(tmp_path / "a/b/state")
    finally:
        os.umask(before)
    assert_taken_over(tmp_path / "a/b/state")
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o755


@pytest.mark.parametrize("name", ["service", "ledger", "ledger/jobs", "ledger/board", BOARD, *FILES])
@pytest.mark.parametrize("kind", ["link to folder", "link to file", "hard link", "pipe", "folder", "nothing"])
@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_whatever_has_one_of_our_names_nothing_outside_is_touched_or_shown(state, tmp_path, name, kind, earlier_calls):
    outside = tmp_path / "outside"
    outside.mkdir(0o700)
    secret = outside / "secret"
    secret.write_text("secret")
    secret.chmod(0o600)
    if earlier_calls:
        take_over(state)
    path = state / name
    if path.exists():
        path.rename(tmp_path / "removed")
    if kind == "folder":
        (path / "inner").mkdir(parents=True)
        path.chmod(0o777)
    elif kind == "pipe":
        os.mkfifo(path)
    elif kind == "hard link":
        os.link(secret, path)
    elif kind != "nothing":
        path.symlink_to(secret if kind == "link to file" else outside)
    take_over(state)
    assert_taken_over(state)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (outside, *outside.iterdir())] == [0o700, 0o600]
    public = [each for each in state.rglob("*") if each.is_file() and each.stat().st_mode & stat.S_IROTH]
    assert "secret" not in [each.read_text() for each in public]


def test_planted_files_go(state):
    (state / "ledger/ledger.sqlite-journal").write_text("planted")
    (state / "ledger/history.sqlite-wal").symlink_to("ledger.sqlite")
    os.mkfifo(state / "ledger/pipe")
    take_over(state)
    assert {f"ledger/{name}" for name in os.listdir(state / "ledger")} == {*FILES, "ledger/jobs", "ledger/board"}


def test_a_huge_file_is_set_aside_with_a_warning(state, monkeypatch, caplog):
    monkeypatch.setattr(takeover, "MOST_COPIED_BYTES", 1000)
    os.truncate(state / "ledger/history.sqlite", 2**36)
    take_over(state)
    (aside,) = (state / "ledger").glob("set-aside-*")
    assert f"history.sqlite was renamed to {aside.name}" in caplog.text
    aside.unlink()


def test_work_that_a_full_disk_cut_short_is_finished_by_the_next_call(state, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (state / "ledger/ledger.sqlite").chmod(0o600)
    old = (state / "ledger/ledger.sqlite").stat()
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", full)
        with pytest.raises(InputError, match="No space left"):
            take_over(state)
    take_over(state)
    assert_taken_over(state)
    assert not os.path.samestat(old, (state / "ledger/ledger.sqlite").stat())


def test_a_transaction_under_way_is_waited_for(state, monkeypatch):
    monkeypatch.setattr(takeover, "LOCK_WAIT_S", 60)
    client = os.open(state, os.O_RDONLY)
    fcntl.flock(client, fcntl.LOCK_EX)
    thread = threading.Thread(target=take_over, args=[state])
    thread.start()
    eventually((state / "service").exists)
    thread.join(0.1)
    mode_meanwhile = stat.S_IMODE((state / "ledger").stat().st_mode)
    os.close(client)
    thread.join()
    assert mode_meanwhile == 0o777
    assert_taken_over(state)


def test_a_lock_that_is_never_let_go_only_delays(state, monkeypatch):
    monkeypatch.setattr(takeover, "LOCK_WAIT_S", 0.05)
    client = os.open(state, os.O_RDONLY)
    fcntl.flock(client, fcntl.LOCK_EX)
    take_over(state)
    os.close(client)
    assert_taken_over(state)


def test_a_parent_that_others_can_write_is_refused_unless_it_is_sticky(state, tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match=f"{tmp_path} can be written by everyone"):
        take_over(state)
    tmp_path.chmod(0o1777)
    take_over(state)


def test_our_own_link_is_followed(state, tmp_path):
    (tmp_path / "link").symlink_to("state")
    take_over(tmp_path / "link")
    assert_taken_over(state)


def test_a_folder_that_has_another_use_is_not_opened(tmp_path):
    (tmp_path / "passwd").touch()
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="it holds 'passwd'"):
        take_over(tmp_path)
    assert snapshot(tmp_path) == before


def test_hand_back_opens_the_ledger_and_does_nothing_a_second_time(state):
    take_over(state)
    hand_back(state)
    assert os.listdir(state) == ["ledger"]
    assert not (state / "ledger/ledger.sqlite").exists()
    names = ("ledger", "ledger/jobs", "ledger/board", "ledger/history.sqlite")
    assert [stat.S_IMODE((state / name).stat().st_mode) for name in names] == [0o777, 0o777, 0o777, 0o666]
    (state / "ledger/ledger.sqlite").touch()
    before = snapshot(state)
    hand_back(state)
    hand_back(state / "missing")
    assert snapshot(state) == before
