"""What is reused, what is not, and what the run says about it."""

import json
import os
import shutil

import pytest

from tests.flow.project import Project

pytestmark = pytest.mark.slow

CHAIN = """
@task(outputs=["weights", "tables"])
def make(size):
    Path("weights").write_bytes(b"1" * size)
    Path("tables").mkdir()
    Path("tables/a").write_text("1")
    Path("log").write_text("1")
@task
def use(made, how=""):
    if how == "edit":
        made[0].write_bytes(b"2" * made[0].stat().st_size)
    if how == "index":
        (made[1] / "a.index").touch()
    return made[0].read_text()[0]
@workflow
def main(how="", size=100_000):
    return use(make(size), how)
"""


def why(project, *arguments):
    return project.flow("why", *arguments).stdout


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("chain")).write("flow.py", CHAIN)
    project.run()
    return project.folder


@pytest.fixture
def made(chain, tmp_path):
    """A copy of the finished project, and the folder of its first task."""
    project = Project(shutil.copytree(chain, tmp_path / "copy", symlinks=True))
    return project, next(project.folder.glob("flow-work/*/*/weights")).parent


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("weights", "its output weights is missing or has changed"),
        ("tables/a", "its output tables/a is missing or has changed"),
        ("log", "its output log is missing or has changed"),
        (".result", "its stored result is damaged"),
        (".done", "what it read could not be recorded|is missing or has changed|damaged"),
    ],
)
def test_a_result_that_is_overwritten_with_its_size_and_time_kept_is_not_reused(made, name, reason):
    project, folder = made
    status = (folder / name).stat()
    (folder / name).write_bytes(bytes(status.st_size))
    os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    output = project.run().stdout
    assert any(words in output for words in reason.split("|"))
    assert ("use runs again: it follows make, which ran again." in output, "Result: 1" in output) == (True, True)


def test_a_file_added_to_an_output_counts_and_a_removed_leftover_does_not(made):
    project, folder = made
    (folder / "log").unlink()
    assert project.submitted() == []
    (folder / "tables/b").touch()
    assert project.submitted() == ["make", "use"]


def test_a_task_may_add_to_anothers_result_and_may_not_change_it(made):
    project, _ = made
    assert (project.submitted("--how", "index"), project.submitted("--how", "index")) == (["use"], [])
    assert "weights, which is another task's result" in project.run("--how", "edit", status=1).stderr
    assert project.result("--how", "read") == "1"


def test_an_output_that_changed_while_no_driver_watched_is_not_sealed(project):
    project.write("flow.py", """
        make = shell("make", 'touch started; until [ -e "$gate" ]; do sleep 0.05; done; echo 1 > out', outputs="out")
        main = workflow(lambda: make(gate=os.path.abspath("gate")).result().read_text())
    """)  # fmt: skip
    driver = project.start()
    project.wait_for("flow-work/*/*/started")
    driver.kill(), driver.wait()
    (ended,) = project.write("gate", "").wait_for("flow-work/*/*/.exitcode")
    while ended.with_name("out").stat().st_ctime_ns <= ended.stat().st_ctime_ns:
        ended.with_name("out").write_text("2\n")
    assert project.result() == "1\n"


def test_a_job_that_is_picked_up_and_read_another_value_runs_again(project):
    project.write("flow.py", """
        wait = shell("wait", 'touch started; until [ -e "$gate" ]; do sleep 0.05; done; echo $SEED')
        main = workflow(lambda: int(wait(gate=os.path.abspath("gate")).result().read_text()))
    """)  # fmt: skip
    project.env["SEED"] = "1"
    driver = project.start()
    project.wait_for("flow-work/*/*/started")
    driver.kill(), driver.wait()
    project.env["SEED"] = "2"
    driver = project.start()
    assert "Reattached" in driver.stdout.readline() + driver.stdout.readline()
    project.write("gate", "")
    assert "Result: 2" in driver.communicate(timeout=60)[0]


def test_why_names_what_changed_in_the_hash(project):
    project.write("data/a", "1").write("table", "1").write("lib.py", "def scale(x): return x").write("flow.py", """
        from lib import scale
        @task
        def code(): return scale(1)
        @task
        def sweep(rate, options): return rate
        @task
        def folder(path): return (path / "a").read_text()
        @task
        def same(): return 1
        count = shell("count", "wc -c < $table")
        @workflow
        def main(depth=1):
            code(), folder(Path("data")), count(table=Path("table")), same()
            return [sweep(n, [depth]) for n in range(depth + 1)]
    """).run()  # fmt: skip
    assert "same: it has not run before." in why(project)
    project.write("data/a", "2").write("table", "22").write("lib.py", "def scale(x): return -x")
    assert "code runs again: the function lib.scale changed." in project.run("--depth", 2).stdout
    assert why(project).splitlines() == [
        "code: the function lib.scale changed.",
        "folder (path=data): data/a changed.",
        "count (table=table): table changed.",
        "same: cached, since nothing that it depends on has changed.",
        "sweep, 2 calls: its argument options changed.",
        "sweep (rate=2): it has not run before.",
    ]
    assert "the function lib.scale changed" in project.flow("log", "code").stdout
    assert "Did you mean sweep" in project.flow("why", "swep", status=2).stderr
    project.run("--depth", 2, "--force", "same")
    assert json.loads(why(project, "same", "--json"))["tasks"][0]["why"] == ["it was forced"]


def test_what_aliquot_writes_is_no_part_of_the_project(project):
    project.write("flow.py", """
        @task
        def given(folder): return len(list(folder.glob("*.py")))
        @task
        def walked(folder): return len(list(Path(folder).rglob("*.csv")))
        main = workflow(lambda: deliver(given(Path()), walked(os.getcwd())))
    """)  # fmt: skip
    project.run(), project.run("--force")
    assert project.submitted() == []
    assert project.write("deep/new.csv", "").submitted() == ["given", "walked"]


def test_one_function_in_two_places_is_two_calls(project):
    project.write("aliquot.toml", '[profiles.local.labels.wide]\nenv = { BITS = "64" }').write("flow.py", """
        @task
        def bits(): return os.environ.get("BITS", "32")
        main = workflow(lambda: [bits(), bits.with_options(labels="wide")()])
    """)  # fmt: skip
    assert (project.result(), project.submitted()) == (["32", "64"], [])


def test_arguments_that_people_pass_run_resume_and_count(project):
    project.write("flow.py", """
        import dataclasses
        @dataclasses.dataclass
        class Optimiser:
            rate: float
            tags: frozenset = frozenset("abcdef")
        @task
        def show(value, same=None): return value is same
        @workflow
        def main(n: int = 1):
            import numpy, omegaconf, pandas
            cyclic = {"model": {"n": n, "tags": set("abcdef")}}
            cyclic["model"]["parent"] = cyclic
            array = numpy.zeros((200, 200)).T
            array[100, 100] = n
            frame = pandas.DataFrame({"a": [1.5, n], "b": pandas.Categorical(["x", "y"]), "c": ["x", None]})
            config = omegaconf.OmegaConf.create({"model": {"depth": n, "width": "${.depth}"}})
            return [show(each, each) for each in (cyclic, array, frame, config, Optimiser(n))]
    """)  # fmt: skip
    assert (project.result(), project.submitted()) == ([True] * 5, [])
    assert project.submitted("--n", 2) == ["show"] * 5


def test_a_sweep_holds_and_stores_a_shared_argument_once_and_walks_a_folder_once(project):
    project.write("data/deep/a", "").write("flow.py", """
        import sys, tracemalloc
        walks = []
        def note(event, words):
            if event == "os.listdir" and str(words[0]).endswith("deep"):
                walks.append(words)
        sys.addaudithook(note)
        @task
        def fit(point, numbers, data): return len(point["bytes"]) + len(numbers)
        @workflow
        def main():
            shared, numbers = os.urandom(2**20), [n / 2 for n in range(20_000)]
            tracemalloc.start()
            fits = [fit({"seed": seed, "bytes": shared}, numbers, Path("data")) for seed in range(4)]
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            return [each.result() for each in fits], held < 2**21, len(walks)
    """)  # fmt: skip
    assert project.result() == [[2**20 + 20_000] * 4, True, 1]
    assert sum(path.lstat().st_size for path in project.folder.glob("flow-work/**/*") if path.is_file()) >> 20 == 1


def test_files_that_a_result_names_in_strings_are_its_outputs(project):
    project.write("flow.py", """
        @task
        def make(place):
            Path("deep").mkdir(), Path("deep/a").write_text("1"), Path(place).write_text("1")
            return os.path.abspath("deep"), place
        main = workflow(lambda: make(os.path.abspath("out")))
    """)  # fmt: skip
    inside, _ = project.result()
    assert project.write(f"{inside}/a", "2").submitted() == ["make"]
    assert project.write("out", "2").submitted() == ["make"]
    assert project.submitted() == []


def test_an_input_that_the_workflow_rewrites_makes_another_call(project):
    project.write("flow.py", """
        read = shell("read", 'cat "$file"')
        @workflow
        def main():
            seen = []
            for text in "122":
                Path("setting").write_text(text)
                seen.append(read(file=Path("setting")).result().read_text())
            return seen
    """)  # fmt: skip
    assert (project.result(), len(project.tasks()), project.submitted()) == (["1", "2", "2"], 2, [])


def test_other_tasks_files_count_when_no_handle_led_to_them(project):
    project.write("flow.py", """
        make = shell("make", "echo $n > n.txt")
        gather = shell("gather", "cat ../../*/*/n.txt | wc -l")
        @workflow
        def main(count: int):
            [make(n=n).result() for n in range(count)]
            return int(gather().result().read_text())
    """)  # fmt: skip
    assert (project.result("--count", 1), project.result("--count", 2)) == (1, 2)
