import csv
import json
import os
import re
import subprocess

import pytest

from tests.helpers import ALIQUOT
from tests.lab import Lab
from tests.terminal import Terminal

HOSTILE = "a'b\"c $(touch owned) `touch owned`; \\ <script>é,\n--x=$HOME"


def test_parameters_reach_scripts_tables_and_pages_as_data(project):
    project.write("flow.py", r'''
        import csv
        echo = shell("echo", 'printf "%s|%s|%s|%s" "$text" "${many[1]}" "$flag" "$OMP_NUM_THREADS"')
        @task(outputs="row.csv")
        def table(text, n): Path("row.csv").write_text(f"square\n{n * n}\n")
        @workflow
        def main(text, sizes: list[int] = (), flag: bool = False):
            tables = combine_csvs(table(**point) for point in grid(text=text, n=sizes))
            deliver(tables, said=echo(text=text, many=[1, text], flag=flag))
    ''')  # fmt: skip
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q", "add flow.py", "commit -qm first"):
        subprocess.run([*git, *command.split()], cwd=project.folder, check=True)
    project.run("--text", HOSTILE, "--flag", "--sizes=2, 3")
    (folder,) = project.folder.glob("deliverables/*")
    assert (folder / "said/command.out").read_text() == f"{HOSTILE}|{HOSTILE}|true|1"
    with open(folder / "row.csv", newline="") as file:
        assert list(csv.reader(file)) == [["text", "n", "square"], [HOSTILE, "2", "4"], [HOSTILE, "3", "9"]]
    record = json.loads((folder / "provenance.json").read_text())
    assert (record["parameters"], len(record["commit"]), record["uncommitted"]) == (
        {"text": HOSTILE, "sizes": [2, 3], "flag": True},
        40,
        [],
    )
    page = (project.folder / "flow-work/runs/1/report.html").read_text()
    assert (page.count('<i class="completed"'), "<script>" in page, "&lt;script&gt;" in page) == (4, False, True)
    with open(project.folder / "flow-work/runs/1/trace.csv", newline="") as file:
        assert [(row["status"], float(row["realtime_s"]) > 0) for row in csv.DictReader(file)] == [
            ("completed", True)
        ] * 4
    assert not list(project.folder.rglob("owned"))

    (folder / "said/notes.txt").write_text("mine")
    assert project.submitted("--text", HOSTILE, "--flag", "--sizes=2, 3") == []
    assert (folder / "said/notes.txt").read_text() == "mine"
    assert project.submitted("--text", "plain", "--sizes=2,3,4", "--dry-run") == ["combine_csvs", "echo", "table"]


def test_results_parts_scratch_and_tasks_that_depend_on_a_result(project):
    project.write("flow.py", """
        from dataclasses import dataclass
        @dataclass
        class Box:
            item: object
        @task(scratch=True, outputs=["[a] b/**/*.txt"])
        def make(options):
            Path("[a] b/c").mkdir(parents=True)
            for name in ("[a] b/c/kept.txt", "returned", "junk"):
                Path(name).write_text(name)
            return {"count": options["n"], "file": Path("returned"), "where": os.getcwd()}
        @task
        def square(box): return box.item ** 2
        @task
        def read(*paths): return [path.read_text() for path in paths]
        @workflow
        def main():
            made = make(options := {"n": 3})
            options["n"] = 50
            squares = [square(Box(n)) for n in range(made["count"].result())]
            texts = read(made["file"], made.file("[a] b/c/kept.txt"))
            return squares, square(Box(made["count"])), square(Box(1)), texts, made["where"]
    """)  # fmt: skip
    *results, scratch = project.result()
    assert results == [[0, 1, 4], 9, 1, ["returned", "[a] b/c/kept.txt"]]
    assert (os.path.exists(scratch), list(project.folder.rglob("junk")), len(project.tasks())) == (False, [], 6)


def test_debug_streams_output_while_the_task_runs_and_a_terminal_gets_bars(project, tmp_path_factory):
    project.write("flow.py", """
        @task(debug=True, cpus=2)
        def talk(gate):
            print("threads", os.environ["OMP_NUM_THREADS"])
            while not os.path.exists(gate): time.sleep(0.05)
        main = workflow(lambda: talk(os.path.abspath("gate")))
    """).write("aliquot.toml", "[profiles.local]\nmax_cpus = 2")  # fmt: skip
    lab = Lab(tmp_path_factory.mktemp("lab"), "1xT4")
    with Terminal(lab, "flow", "run", "flow.py", cwd=project.folder) as terminal:
        terminal.expect("threads 2")
        terminal.expect(r"talk .*0/1.* 1 submitted")
        project.write("gate", "")
        terminal.expect(r"(?s)1/1.* 1 completed.*Run 1 succeeded")
    lab.close()


@pytest.mark.parametrize(
    ("body", "arguments", "says"),
    [
        ("pass", ["--sise", "3"], "Did you mean size?"),
        ("pass", ["--size", "x"], "--size: 'x' is no int"),
        ("pass", ["--profile", "cluster"], "there is no aliquot.toml"),
        ("1 +", [], "flow.py:8: invalid syntax"),
        ("1 / 0", [], "flow.py:8: ZeroDivisionError"),
        ("one(1, 2)", [], "flow.py:8: task one: too many positional arguments"),
        ("one(lambda: 0)", [], "can't be sent to another process"),
        ("one(Path('absent'))", [], "absent: No such file or directory"),
        ("if one(1): pass", [], "one (x=1) has not run yet"),
        ("one.with_options(memroy='1G')(1)", [], "Did you mean memory?"),
        ("one.with_options(time=5)(1)", [], "time: '5' is no duration"),
        ("shell('s', 'true')(PATH='x')", [], "another name"),
        ("shell('s', 'true', outputs='../x')", [], "not inside the task's folder"),
        ("grid(a=range(10**9))", [], "the limit is 1,000,000"),
    ],
)
def test_a_mistake_is_one_line(project, body, arguments, says):
    project.write("flow.py", f"@task\ndef one(x): pass\n@workflow\ndef main(size=1):\n    {body}\n")
    (line,) = project.run(*arguments, status=2).stderr.splitlines()
    assert says in line


def test_a_python_failure_shows_the_users_own_traceback(project):
    project.write("flow.py", "@task(outputs='x')\ndef bad(n):\n    return 1 / n\nmain = workflow(lambda n=0: bad(n))")
    result = subprocess.run([ALIQUOT, "flow", "run", "flow.py"], cwd=project.folder, capture_output=True, text=True)
    assert (result.stderr.count('File "'), "return 1 / n" in result.stderr) == (1, True)
    assert "did not write its output x" in project.run("--n", 1, status=1).stderr


def test_a_rule_that_just_misses_a_task_or_a_label_is_pointed_out(project):
    project.write("flow.py", "@task(labels='big')\ndef train(): pass\n@workflow\ndef main(): train()")
    rules = ("tasks.Train", "tasks.trainn", "tasks.plot", "labels.BIG", "labels.gpu")
    project.write("aliquot.toml", "".join(f"[profiles.local.{rule}]\ntime = '1h'\n" for rule in rules))
    done = project.run()
    warned = re.findall(r"local\.(\S+)\] applies to no task. Did you mean (\w+)", done.stdout + done.stderr)
    assert warned == [("tasks.Train", "train"), ("tasks.trainn", "train"), ("labels.BIG", "big")]
