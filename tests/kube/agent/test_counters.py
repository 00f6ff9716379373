"""The files that the agent makes for containers' limiters. tests/cluster/test_counters.py has them mounted."""

import os
import random
from pathlib import Path

import pytest

from aliquot.drivers.limiter import COUNTERS_BYTES, check_resizable, read_limits, set_limits
from aliquot.kube.agent import counters
from aliquot.kube.agent.counters import ADMISSION_S, MAX_BYTES, CounterFiles
from aliquot.model.grant import Slice
from aliquot.support.errors import InputError


def create(files, *tokens):
    return Path(files.create(tokens).host_path)


def test_a_pods_files_outlive_every_sweep_and_ended_pods_files_do_not_pile_up(tmp_path, monkeypatch):
    rng = random.Random(7)
    now = 10**9
    monkeypatch.setattr(counters.time, "time", lambda: now)
    files = CounterFiles(tmp_path)
    tokens = {f"GPU-a-{slot}" for slot in range(8)}
    live = []  # each pod's tokens and files
    for _ in range(200):
        now += rng.choice([1, ADMISSION_S, 10**5])
        free = sorted(tokens.difference(*(held for held, _ in live)))
        if len(free) < 3 or (live and rng.random() < 0.3):
            live.pop(rng.randrange(len(live)))
            continue
        held = rng.sample(free, 3)
        of_init = create(files, *held)
        now += rng.randrange(30)
        of_main = create(files, *rng.sample(held, rng.randint(1, 3)))  # As the kubelet does, with the same tokens.
        assert of_init != of_main
        check_resizable(of_main, None)
        of_main.write_bytes(b"used")
        live.append((held, [of_init, of_main]))
        files.sweep()
        assert all(path.exists() for _, paths in live for path in paths)
        assert len(os.listdir(of_main.parent)) <= 4 * len(tokens)


def test_a_token_is_never_part_of_a_path(tmp_path):
    assert create(CounterFiles(tmp_path), "../../x").parent == tmp_path / "counters/v1"


def test_a_filled_file_is_cut_back_and_keeps_its_counters(tmp_path):
    files = CounterFiles(tmp_path)
    usual, filled = create(files, "a"), create(files, "b")
    usual.write_bytes(b"1" * COUNTERS_BYTES)
    filled.write_bytes(b"1" * 3 * MAX_BYTES)
    files.sweep()
    assert (usual.stat().st_size, filled.stat().st_size) == (COUNTERS_BYTES, MAX_BYTES)
    assert filled.read_bytes()[:COUNTERS_BYTES] == usual.read_bytes()


def test_counters_outlive_the_agent_and_are_emptied_by_a_reboot(tmp_path, monkeypatch):
    path = create(CounterFiles(tmp_path), "a")
    path.write_bytes(b"debt")
    CounterFiles(tmp_path)
    assert path.read_bytes() == b"debt"

    (tmp_path / "boot_id").write_text("another\n")
    monkeypatch.setattr(counters, "_BOOT_ID", tmp_path / "boot_id")
    CounterFiles(tmp_path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"", 0o666)


def test_limits_outlive_a_reboot(tmp_path, monkeypatch):
    path = create(CounterFiles(tmp_path), "a")
    granted, resized = ((Slice("GPU-a", "nvidia", 0, memory_mib, 0),) for memory_mib in (4000, 1000))
    set_limits(path, None, granted, resized)
    (tmp_path / "boot_id").write_text("another\n")
    monkeypatch.setattr(counters, "_BOOT_ID", tmp_path / "boot_id")
    CounterFiles(tmp_path)
    assert read_limits(path, granted) == resized


def test_each_file_is_labelled_for_containers(tmp_path, monkeypatch):
    labelled = {}
    monkeypatch.setattr(os, "getxattr", lambda path, name: b"system_u:object_r:var_lib_t:s0\0")
    monkeypatch.setattr(os, "setxattr", lambda path, name, value: labelled.update({path: value}))
    path = create(CounterFiles(tmp_path), "a")
    assert labelled[path] == labelled[path.parent] == b"system_u:object_r:container_file_t:s0\0"


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "counters").touch()
    with pytest.raises(InputError, match=r"counters/v1: Not a directory\. Check --host-dir"):
        CounterFiles(tmp_path)
