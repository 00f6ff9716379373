import pytest

from aliquot.flow import checkpoint_folder, shell
from aliquot.support.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_scripts_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "count.sh"
    path.write_bytes("cd /data/Müller\r\nls\r\n".encode(encoding))
    assert shell("count", path).with_options(cpus=2).body == "cd /data/Müller\nls"


def test_a_script_that_is_not_text_is_refused_by_name(tmp_path):
    path = tmp_path / "count.sh"
    path.write_bytes(b"echo \x81\x8d")
    with pytest.raises(InputError, match=r"count\.sh: not text"):
        _ = shell("count", path).body


def test_a_checkpoint_folder_has_to_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_TASK_CHECKPOINT", str(tmp_path))
    assert checkpoint_folder() == tmp_path
    monkeypatch.delenv("ALIQUOT_TASK_CHECKPOINT")
    with pytest.raises(InputError, match="Add checkpoint=True"):
        checkpoint_folder()
