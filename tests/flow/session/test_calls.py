import asyncio
import importlib
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from aliquot.flow import TaskError
from aliquot.support.errors import InputError
from tests.helpers import eventually

STUDY = """
    from dataclasses import dataclass
    from aliquot.flow import task, workflow
    SCALE = 2
    @dataclass
    class Box:
        item: float
    @task
    def scaled(box): return Box(SCALE / box.item)
    @workflow
    def main(n: float = 1): return scaled(Box(n))
"""


@pytest.fixture
def study(project, monkeypatch):
    project.write("study.py", STUDY)
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    yield importlib.import_module("study")
    del sys.modules["study"]


def python(project, *arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=project.folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_an_imported_workflow_returns_its_result_and_follows_its_file(project, study, capsys):
    def state():
        return list(sys.path), list(sys.meta_path), [signal.getsignal(number) for number in signal.Signals]

    async def under_a_loop():
        return study.main(n=4)

    before = state()
    assert study.main(4) == study.Box(0.5)
    assert state() == before
    assert json.loads(project.flow("run", "study.py", "--n=4", "--json").stdout)["tasks"] == {"cached": 1}
    project.edit("study.py", "SCALE = 2", "SCALE = 8")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, under_a_loop()).result() == study.Box(2)
    assert "study.SCALE has another value in this session" in capsys.readouterr().err
    study.main.with_options(force=study.scaled, quiet=True)(4)
    assert ([task["status"] for task in project.tasks()], capsys.readouterr()) == (["completed"], ("", ""))


def test_a_failure_and_a_mistake_are_exceptions(study):
    with pytest.raises(TaskError, match=r"(?s)scaled.*exit status 1.*ZeroDivisionError"):
        study.main(0)
    with pytest.raises(InputError, match="to hold the profile cluster"):
        study.main.with_options(profile="cluster")()


def test_a_script_needs_no_guard_and_shares_its_results_with_the_command(project):
    calls = "    box = main()\n    print(box, type(box) is Box)\n    SCALE = 5\n    print(main())\n"
    project.write("study.py", STUDY + calls)
    assert python(project, "study.py").stdout == "Box(item=2.0) True\nBox(item=5.0)\n"
    report = json.loads(project.flow("run", "study.py", "--json").stdout)
    assert report["tasks"] == {"cached": 1}


def test_a_guarded_script_runs_with_what_it_has_set(project):
    project.write("study.py", STUDY + "    if __name__ == '__main__':\n        SCALE = 7\n        print(main())\n")
    assert python(project, "study.py").stdout == "Box(item=7.0)\n"


@pytest.mark.parametrize(("number", "outcome"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "interrupted")])
def test_ctrl_c_cancels_the_run_and_a_session_that_dies_ends_its_driver(project, number, outcome):
    project.write("flow.py", "main = workflow(lambda: shell('wait', 'touch began; sleep 600')())")
    script = "import flow\ntry: flow.main()\nexcept KeyboardInterrupt: print('caught')"
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.folder, stdout=subprocess.PIPE) as session:
        project.wait_for("flow-work/*/*/began")
        session.send_signal(number)
        assert session.stdout.read() == (b"caught\n" if outcome == "cancelled" else b"")
    record = project.folder / "flow-work/runs/1/run.json"
    eventually(lambda: json.loads(record.read_text())["outcome"] == outcome)
