"""After each random edit of a generated project, a resumed run gives what a run from nothing gives."""

import random
import shutil

import pytest

from tests.flow.project import Project

# The ways in which a task comes by a number, from the nth thing of some kind.
PYTHON_READS = (
    "lib.plain_{n}()",
    "lib.CONSTANT_{n}",
    "getattr(lib, 'plain_' + '{n}')()",
    "lib.REGISTRY[{n}]()",
    "lib.Base.__subclasses__()[{n}]().value()",
    "lib.SETTING_{n}",
    "importlib.import_module('plugin_{n}').value()",
    "int(Path(HERE, 'data_{n}').read_text())",
    "len(os.listdir(HERE + '/folder_{n}'))",
    "os.path.exists(HERE + '/flag_{n}')",
    "int(os.environ.get('VARIABLE_{n}', 0))",
    "int(subprocess.check_output([sys.executable, '-S', HERE + '/script_{n}.py']))",
)
SHELL_READS = (
    '$(cat "$here/data_{n}")',
    '$(ls "$here/folder_{n}" | wc -l)',
    '$([ -e "$here/flag_{n}" ] && echo 1 || echo 0)',
    "${{VARIABLE_{n}:-0}}",
    '$(. "$here/sourced_{n}"; echo $value)',
)
KINDS = "plain constant registered subclass setting plugin data folder flag variable script sourced comment".split()  # noqa: SIM905
OF_EACH = 2


def workflow_text(chance):
    lines = ["import importlib, subprocess, sys", "import lib", "HERE = os.path.dirname(__file__)"]
    calls = []
    for number in range(6):
        is_shell = number % 3 == 2
        ways = chance.sample(SHELL_READS if is_shell else PYTHON_READS, 3)
        reads = [way.format(n=chance.randrange(OF_EACH)) for way in ways]
        earlier = f"results[{chance.randrange(number)}]" if number and chance.random() < 0.3 else None
        if is_shell:
            lines.append(f"task_{number} = shell('task_{number}', {'echo ' + ' '.join(reads)!r})")
            calls.append(f"results.append(text(task_{number}(here=HERE)))")
        else:
            lines.append(f"@task\ndef task_{number}(earlier): return [earlier, {', '.join(reads)}]")
            calls.append(f"results.append(task_{number}({earlier}))")
    lines.append("@task\ndef text(path): return path.read_text()")
    return "\n".join([*lines, "@workflow\ndef main():\n    results = []", *(f"    {call}" for call in calls)])


def write(project, state):
    library = [
        f"# {state['comment', 0]}",
        "import pathlib",
        "REGISTRY = []",
        "def register(function): REGISTRY.append(function)",
        "class Base: ...",
    ]
    for n in range(OF_EACH):
        library += [
            f"def plain_{n}(): return {state['plain', n]}",
            f"CONSTANT_{n} = {state['constant', n]}",
            f"@register\ndef registered_{n}(): return {state['registered', n]}",
            f"class Child{n}(Base):\n    def value(self): return {state['subclass', n]}",
            f"SETTING_{n} = int(pathlib.Path(__file__).with_name('setting_{n}').read_text())",
        ]
        project.write(f"setting_{n}", str(state["setting", n])).write(f"data_{n}", str(state["data", n]))
        project.write(f"plugin_{n}.py", f"def value(): return {state['plugin', n]}  # {state['comment', 1]}")
        project.write(f"script_{n}.py", f"print({state['script', n]})")
        project.write(f"sourced_{n}", f"value={state['sourced', n]}")
        shutil.rmtree(project.folder / f"folder_{n}", ignore_errors=True)
        for entry in range(1 + state["folder", n]):
            project.write(f"folder_{n}/{entry}", "")
        (project.folder / f"flag_{n}").unlink(missing_ok=True)
        if state["flag", n]:
            project.write(f"flag_{n}", "")
        project.env.pop(f"VARIABLE_{n}", None)
        if state["variable", n]:
            project.env[f"VARIABLE_{n}"] = str(state["variable", n])
    project.write("lib.py", "\n".join(library))


@pytest.mark.parametrize(("seed", "edits"), [(1, 6)])
@pytest.mark.slow
def test_resumed_results_equal_those_from_nothing(tmp_path, seed, edits):
    chance = random.Random(seed)
    text = workflow_text(chance) + "\n    return results\n"
    resumed = Project(tmp_path / "resumed").write("flow.py", text)
    state = {(kind, n): 0 for kind in KINDS for n in range(OF_EACH)}
    statuses = set()
    seen = []
    for step in range(edits + 1):
        write(resumed, state)
        fresh = Project(tmp_path / f"fresh-{step}").write("flow.py", text)
        write(fresh, state)
        seen.append(resumed.result())
        assert seen[-1] == fresh.result(), state
        statuses |= {(step > 0, task["status"]) for task in resumed.tasks()}
        for thing in chance.sample(sorted(state), 3):  # Few values, so that edits are often undone.
            state[thing] = (state[thing] + chance.randint(1, 2)) % 3
    assert statuses >= {(True, "cached"), (True, "completed")}
    assert len(set(map(str, seen))) > 2
