import pytest

from aliquot.cli.flow_run import _split_at_file
from aliquot.flow import workflow
from aliquot.flow.settings.parameters import take_option


@pytest.mark.parametrize(
    ("line", "forced"),
    [
        ("--force flow.py", ["*"]),
        ("--force flow.py seeds=3", ["*"]),
        ("flow.py --force seeds=3", ["*"]),
        ("flow.py --force --seeds 3", ["*"]),
        ("--force fit --force=plot.py flow.py --seeds 3 --force sum", ["fit", "plot.py", "sum"]),
        ("--force --force fit flow.py", ["*", "fit"]),
    ],
)
def test_force_takes_neither_the_file_nor_a_parameter(line, forced, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fit").touch()
    before, _, file, words = _split_at_file(line.split())
    after, others = take_option("force", words, workflow(lambda seeds=1: None))
    assert (str(file), before + [name or "*" for name in after]) == ("flow.py", forced)
    assert ("seeds" in " ".join(others)) == ("seeds" in line)


def test_forcing_reruns_and_a_parameter_of_that_name_keeps_its_option(project):
    project.write("flow.py", """
        fit, plot = shell("fit", "true"), shell("plot", "true")
        @workflow
        def main(): fit(), plot.with_options(name="draw")()
        @workflow
        def own(force: float = 0): fit(), print("force is", force)
    """)  # fmt: skip
    project.run()
    assert project.submitted("--force", "draw") == ["draw"]
    refused = project.run("--force", "fit", "--force", "drew", status=2)
    assert ("Did you mean draw?" in refused.stderr, "Submitted" in refused.stdout) == (True, False)
    output = project.flow("run", "--force", "flow.py", "--workflow", "own", "--force", "9.8").stdout
    assert ("force is 9.8" in output, "Submitted process > fit" in output) == (True, True)


def test_a_workflow_that_waits_has_a_wrong_name_refused_at_once_or_reported_at_its_end(project):
    project.write("flow.py", "fit = shell('fit', 'true')\n@workflow\ndef main(): fit().result()")
    refused = project.run("--force", "fitt", status=2)
    assert ("Did you mean fit?" in refused.stderr, refused.stdout) == (True, "")
    project.edit("flow.py", "fit()", "fit.with_options(name='fit' + '1')()")
    (line,) = project.run("--force", "fit1", "--force", "fit2").stderr.splitlines()
    assert "has no task fit2. Did you mean fit1?" in line
