"""The runner behind `make test-gpu`."""

import subprocess
import sys
from pathlib import Path

from tests.gpu import run
from tests.helpers import ROOT

PLAN = """
import sys
from tests.gpu import run
run.GRACE_S = 0.1
leaves_a_daemon = f"setsid sleep 600 & echo $! > {sys.argv[1]}/daemon; exit 3"
plan = [
    run.Step("hangs", 0, ["sleep", "600"]),
    run.Step("fails", 600, ["sh", "-c", leaves_a_daemon]),
    run.Step("works", 600, ["echo", "its result"]),
]
with open(f"{sys.argv[1]}/log", "w") as log:
    sys.exit(not run.run(plan, 1200, log))
"""


def test_a_step_that_fails_or_hangs_leaves_nothing_running_and_the_next_its_time(tmp_path):
    result = subprocess.run([sys.executable, "-c", PLAN, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert not Path("/proc", (tmp_path / "daemon").read_text().strip()).exists()
    *earlier, hangs, fails, works = (tmp_path / "log").read_text().splitlines()
    assert "its result" in earlier
    assert [line.partition(" s  ")[2] for line in (hangs, fails, works)] == [
        "OUT OF TIME",
        "FAILED with status 3",
        "passed",
    ]


def test_the_selftest_comes_first_and_the_steps_fit_in_eight_minutes(tmp_path):
    steps = run.steps(tmp_path, [])
    assert [step.name for step in steps[:2]] == ["build", "selftest"]
    assert sum(step.own_s for step in steps) <= run.TOTAL_S < 8 * 60
    named = {argument for step in steps for argument in step.command}
    assert {str(path.relative_to(ROOT)) for path in (ROOT / "tests/gpu").glob("test_*.py")} <= named
