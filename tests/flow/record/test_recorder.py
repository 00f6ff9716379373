"""The recorder is loaded into everyone's programs, so it must change nothing for them."""

import os
import subprocess
import sys

import pytest

from aliquot.flow.record.events import parse_events, split_log
from aliquot.flow.record.shell_text import variables_named
from aliquot.support.native import NATIVE_DIR, RECORDER


def events_in(log):
    return parse_events(split_log(log))


def test_a_programs_own_descriptors_errors_and_variables_are_as_without_it(project):
    project.write("data", "x").write("flow.py", """
        @task
        def check(data):
            import ctypes, errno
            for number in range(3, 900):
                os.dup2(os.open(os.devnull, os.O_RDONLY), number)
            os.dup2(os.open("mine", os.O_WRONLY | os.O_CREAT), 800)
            Path(data).read_text()
            libc = ctypes.CDLL(None, use_errno=True)
            libc.open(os.fsencode(data + "/below"), 0)
            return Path("mine").read_text(), errno.errorcode[ctypes.get_errno()], type(os.environ.copy()).__name__
        main = workflow(lambda: check(os.path.abspath("data")))
    """)  # fmt: skip
    assert project.result() == ["", "ENOTDIR", "dict"]
    assert project.write("data", "y").submitted() == ["check"]


def test_a_task_whose_log_is_lost_is_used_once_and_never_reused(project):
    project.write("flow.py", """
        lose = shell("lose", "rm .command.reads; echo 1")
        main = workflow(lambda: lose().result().read_text())
    """)  # fmt: skip
    first = project.run()
    assert "lose will run again next time: what it read could not be recorded" in first.stderr
    assert ("Result: 1" in first.stdout, project.submitted()) == (True, ["lose"])


def test_a_loop_does_not_fill_the_log(tmp_path):
    log = tmp_path / "log"
    log.touch()
    variables = os.environ | {"LD_PRELOAD": str(NATIVE_DIR / RECORDER), "ALIQUOT_RECORD": str(log)}
    loop = "for _ in range(1000): open('data', 'a').close(); open('data').close()"
    subprocess.run([sys.executable, "-S", "-c", loop], cwd=tmp_path, env=variables, check=True)
    assert len([event for event in events_in(log.read_bytes()) if event.text == f"{tmp_path}/data"]) == 2


@pytest.mark.parametrize("damage", [b"rf 1 2 3 /cut", b"rf 1 x 3 /a\0", b"\0"])
def test_a_damaged_log_is_no_log(damage):
    assert len(events_in(b"rf 1 2 3 /a b\0")) == 1
    assert events_in(b"rf 1 2 3 /a b\0" + damage) == []


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ('echo "${A:-$b}" ${#C} $((D + 1))', "A b C D"),
        ("train --mode eval --rate 1; set -e; echo ${!items[@]}", "items"),
        ("if true; then eval x; fi", "*"),
        ("echo ${!prefix*}", "prefix *"),
        ("print $ENV{A}", "ENV A"),
        ("prepare inherited", "inherited BASH_FUNC_prepare%%"),
    ],
)
def test_the_variables_that_a_script_names(script, names):
    found = variables_named(script, inherited={"inherited", "other", "BASH_FUNC_prepare%%"})
    assert found == set(names.split())
