"""A checkpoint outlives attempts and runs, and never what it was made from."""

import pytest

# It saves one step in each attempt, and then fails until it has three.
STEPS = """
@task(checkpoint=True)
def train(data):
    saved = checkpoint_folder() / "steps"
    steps = saved.read_text() + "." if saved.exists() else Path(data).read_text()
    saved.write_text(steps)
    if len(steps) < 3:
        raise SystemExit(1)
    return steps
main = workflow(lambda: train(os.path.abspath("data")))
"""


@pytest.fixture
def steps(project):
    return project.write("flow.py", STEPS).write("data", "a")


def test_it_outlives_attempts_and_runs_and_what_the_first_attempt_read_counts(steps):
    steps.run(status=1)
    steps.flow("clean")
    steps.write("aliquot.toml", "[profiles.local]\nretries = 1")
    assert (steps.result(), steps.submitted()) == ("a..", [])
    steps.edit("aliquot.toml", "1", "2")
    assert steps.write("data", "b").result() == "b.."
    steps.flow("clean")
    assert len(list(steps.folder.glob("flow-work/checkpoints/*"))) == 1


def test_it_is_left_behind_when_its_data_changes_or_the_task_is_forced(steps):
    steps.run(status=1)
    output = steps.write("data", "b").run(status=1).stdout
    assert "starts without its checkpoint: data changed." in output
    steps.run("--force", status=1)
    assert sorted(path.read_text() for path in steps.folder.glob("flow-work/checkpoints/*/steps")) == ["a", "b", "b"]


def test_an_interrupted_task_is_requeued_for_as_long_as_it_saves(project):
    project.write("flow.py", """
        steps = shell("steps", '''
            echo step >> "$ALIQUOT_TASK_CHECKPOINT/steps"
            (($(wc -l < "$ALIQUOT_TASK_CHECKPOINT/steps") >= 2)) || sleep 600
            echo $ALIQUOT_TASK_MEMORY_MIB
        ''', checkpoint=True, time="1s", memory="100Mi", grow=2)
        idle = shell("idle", "sleep 600", checkpoint=True, time="1s", on_failure="ignore")
        @workflow
        def main():
            idle()
            return steps().result().read_text()
    """).write("aliquot.toml", "[profiles.local]\nmax_cpus = 2")  # fmt: skip
    assert project.result() == "100\n"
    assert [task["status"] for task in project.tasks() if task["task"] == "idle"] == ["failed", "failed", "ignored"]


def test_data_that_is_replaced_between_two_attempts_of_one_run_is_not_mixed_with_the_old(project):
    project.write("data", "a").write("flow.py", """
        steps = shell("steps", '''
            cat "$data" >> "$ALIQUOT_TASK_CHECKPOINT/steps"
            ((ALIQUOT_TASK_ATTEMPT > 1)) || { touch started; until [ -e "$data.new" ]; do sleep 0.05; done; exit 1; }
            cat "$ALIQUOT_TASK_CHECKPOINT/steps"
        ''', checkpoint=True, retries=1)
        main = workflow(lambda: steps(data=os.path.abspath("data")).result().read_text())
    """)  # fmt: skip
    driver = project.start()
    project.wait_for("flow-work/*/*/started")
    project.write("data", "b").write("data.new", "")
    output, _ = driver.communicate(timeout=60)
    assert ("starts without its checkpoint: data changed" in output, output.endswith("Result: b\n")) == (True, True)
