"""The recorder is loaded into everyone's programs, so it must change nothing for them."""

import os
import subprocess
import sys

import pytest

from aliquot.flow.cache.shared import Shared
from aliquot.flow.record.events import parse_events, read_log
from aliquot.flow.record.shell_text import variables_named
from aliquot.flow.workdir.recording import Recorder


def events_in(log):
    return parse_events(read_log(log))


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


def test_epochs_over_many_files_do_not_fill_the_log(tmp_path):
    log = tmp_path / "log"
    log.touch()
    variables = Recorder(Shared(tmp_path)).variables(tmp_path, "") | {"ALIQUOT_RECORD": str(log)}
    epochs = """if True:
        import os
        for epoch in range(5):
            if os.fork() == 0:
                [os.path.exists(f"sample-{number}") for number in range(20_000)]
                os._exit(0)
            os.wait()
    """
    subprocess.run([sys.executable, "-S", "-c", epochs], cwd=tmp_path, env=os.environ | variables, check=True)
    assert len([event for event in events_in(log) if "/sample-" in event.text]) == 20_000
    assert log.read_bytes().count(b"/sample-") < 30_000


def test_a_large_data_set_counts_by_sizes_and_times(project):
    for number in range(5):
        with open(project.folder / f"shard-{number}", "wb") as file:
            file.truncate(2**30)
    project.write("flow.py", """
        @task
        def peek(here): return [open(f"{here}/shard-{number}", "rb").read(1) for number in range(5)] and 1
        main = workflow(lambda: peek(os.getcwd()))
    """).run()  # fmt: skip
    assert project.submitted() == []
    os.utime(project.folder / "shard-3", (0, 0))
    assert "peek runs again: shard-3 changed." in project.run().stdout


@pytest.mark.parametrize("damage", [b"rf 1 2 3 /cut", b"rf 1 x 3 /a\0", b"\0"])
def test_a_damaged_log_is_no_log(tmp_path, damage):
    log = tmp_path / "log"
    log.write_bytes(b"rf 1 2 3 /a b\0" * 20_000)
    assert len(events_in(log)) == 1
    log.write_bytes(b"rf 1 2 3 /a b\0" + damage)
    assert events_in(log) == []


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
