"""Locks and manifests in the forms that other programs leave them in."""

import pytest

from aliquot.flow.environments.julia_project import read_project
from aliquot.flow.environments.locking import read_lock


@pytest.mark.parametrize("pair", ['sha256 = "ab12"', 'sha256="ab12"', "sha256 = 'ab12'", '"sha256"  = "ab12"'])
def test_a_reformatted_lock_keeps_its_hashes(tmp_path, pair):
    path = tmp_path / "pylock.toml"
    path.write_text(f'requires-python = ">=3.11"\n[[packages]]\nname = "a"\n[packages.sdist.hashes]\n{pair}\n')
    assert read_lock(path).hashes == ["ab12"]


@pytest.mark.parametrize("heading", ["[[Foo]]", 'manifest_format = "2.0"\n[[deps.Foo]]'])
def test_a_julia_manifest_is_read_in_both_formats(tmp_path, heading):
    (tmp_path / "Foo").mkdir()
    (tmp_path / "Project.toml").touch()
    (tmp_path / "Manifest.toml").write_text(f'{heading}\npath = "Foo"\nversion = "0.1.0"\n')
    project = read_project(tmp_path, "1.11.0")
    assert project.packages == {"Foo": {"path": "Foo", "version": "0.1.0"}}
    assert project.local == {"Foo": tmp_path / "Foo"}
