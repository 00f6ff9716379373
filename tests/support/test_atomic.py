import os

import pytest

from aliquot.support.atomic import write_atomically


def test_a_reader_keeps_the_old_file_and_a_mode_beats_the_umask(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    umask = os.umask(0o077)
    try:
        with path.open("rb") as reader:
            write_atomically(path, b"new", 0o644)
            assert (reader.read(), path.read_bytes(), path.stat().st_mode & 0o777) == (b"old", b"new", 0o644)
        write_atomically(path, b"private")
        assert path.stat().st_mode & 0o777 == 0o600
    finally:
        os.umask(umask)


def test_a_failed_write_leaves_no_draft(tmp_path):
    taken = tmp_path / "folder"
    taken.mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(taken, b"new")
    assert list(tmp_path.iterdir()) == [taken]
