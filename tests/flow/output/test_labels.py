import csv
import json

# It labels real calls, and is cancelled before any of them has started.
SWEEPS = """
    import functools, json, weakref
    from collections import namedtuple
    from dataclasses import dataclass
    import numpy as np
    from aliquot.flow.output.labels import label_calls
    from aliquot.flow.tasks import running
    from aliquot.support.errors import InputError

    @dataclass
    class Adam:
        rate: float
        decay: float = 0.0
    @dataclass
    class Sgd:
        rate: float
    class Net:
        def __init__(self, depth): self.depth = depth
    class Large:
        alive = weakref.WeakSet()
        most = 0
        def __init__(self): self.data = np.zeros(10_000)
        def __setstate__(self, state):
            vars(self).update(state)
            Large.alive.add(self)
            Large.most = max(Large.most, len(Large.alive))
    Point = namedtuple("Point", "x y")
    def relu(x): ...
    def tanh(x): ...

    @task
    def one(a): ...
    @task
    def two(a, b): ...
    @task
    def other(a, task=None): ...
    @task
    def loose(*rest, sizes=(8,), seed=1, **more): ...

    def table(handles, columns=None):
        try:
            rows = label_calls(running[-1], handles, columns).rows
        except InputError as error:
            return str(error)
        return [list(rows[0]), *(list(row.values()) for row in rows)]

    @workflow
    def main():
        gan = [two({"lr": lr}, {"lr": 0.5}) for lr in (0.1, 0.2)]
        fits = [two(Adam(rate), (8, 8)) for rate in (0.1, 0.2)]
        large = Large()
        chain = [one(0), one(1)]
        for _ in range(300):
            chain = [one(each) for each in chain]
        tables = {
            "ordinary": table([two({"lr": lr, "sizes": [8]}, Path("flow.py")) for lr in (np.int64(1), 2)]),
            "gaps": table([other(1), other(2, task="b")]),
            "same key": table(gan),
            "key and argument": table([two(1, {"a": n}) for n in (2, 3)]),
            "dataclass": table(fits),
            "classes": table([one(Adam(0.1)), one(Sgd(0.1)), one(None)]),
            "nested": table([one({"net": {"at": Point(x, 0), "body": Net(x + 1)}}) for x in (1, 2)]),
            "lists": table([two(sizes, {str(n) for n in sizes}) for sizes in ([8], [8, 4])]),
            "list of objects": table([one([Sgd(1), Sgd(rate)]) for rate in (1, 2)]),
            "defaults": table([loose(), loose(5, sizes=(4,), net={"depth": 2})]),
            "functions": table([one(relu), one(functools.partial(tanh, x=2))]),
            "types": table([one(1), one("1")]),
            "handles": table([one(fit["loss"]) for fit in fits]),
            "tasks": table([one(1), other(1, task="b")]),
            "options": table([one(1), one.with_options(env={"A": "1"})(1)]),
            "chosen": table(gan, ["b.lr", "a.lr"]),
            "chosen whole": table(fits, ["a", "b"]),
            "chosen in a dry run": table(fits[:1], ["a.rate", "task"]),
            "chosen twice over": table(gan, ["lr"]),
            "misspelt": table(fits, ["a.rates"]),
            "shared": table([two(large, two(large, n)) for n in (1, 2)]),
            "most copies": Large.most,
        }
        digested = {
            "arrays": table([one(np.arange(5000) * (np.arange(5000) != n)) for n in (2000, 2001)]),
            "dicts": table([one(dict.fromkeys(range(5000), n)) for n in (1, 2)]),
            "texts": table([one("a" * 50_000 + end) for end in "ab"]),
            "chain": table(chain),
        }
        Path("tables.json").write_text(json.dumps([tables, digested]))
        raise KeyboardInterrupt
"""


def test_whatever_differs_between_calls_gets_its_own_columns(project):
    project.write("flow.py", SWEEPS).run(status=130)
    tables, digested = json.loads((project.folder / "tables.json").read_text())
    assert tables == {
        "ordinary": [["lr", "b"], [1, "flow.py"], [2, "flow.py"]],
        "gaps": [["a"], [1], [2, "b"]],
        "same key": [["a.lr", "b.lr"], [0.1, 0.5], [0.2, 0.5]],
        "key and argument": [["a", "b.a"], [1, 2], [1, 3]],
        "dataclass": [["a.rate"], [0.1], [0.2]],
        "classes": [["a", "a.rate", "a.decay"], ["Adam", 0.1, 0.0], ["Sgd", 0.1, None], [None, None, None]],
        "nested": [["a.net.at.x", "a.net.body.depth"], [1, 2], [2, 3]],
        "lists": [["a", "b"], ["[8]", '["8"]'], ["[8, 4]", '["4", "8"]']],
        "list of objects": [["a.1.rate"], [1], [2]],
        "defaults": [["seed", "rest", "sizes", "net.depth"], [1, "[]", "[8]", None], [1, "[5]", "[4]", 2]],
        "functions": [
            ["a", "a.func", "a.args", "a.x"],
            ["flow.relu", None, None, None],
            ["partial", "flow.tanh", "[]", 2],
        ],
        "types": [["a", "a.type"], [1, "int"], ["1", "str"]],
        "handles": [["a.a.rate"], [0.1], [0.2]],
        "tasks": [["task_2", "a", "task"], ["one", 1, None], ["other", 1, "b"]],
        "options": [["a", "call"], [1, 1], [1, 2]],
        "chosen": [["b.lr", "a.lr"], [0.5, 0.1], [0.5, 0.2]],
        "chosen whole": [["a.rate", "b"], [0.1, "[8, 8]"], [0.2, "[8, 8]"]],
        "chosen in a dry run": [["a.rate", "task"], [0.1, "two"]],
        "chosen twice over": "lr could be a.lr or b.lr. Name those in columns=.",
        "misspelt": "two has no argument a.rates. Did you mean a.rate?",
        "shared": [["b.b"], [1], [2]],
        "most copies": 1,
    }
    for (_name,), (first,), (second,) in digested.values():
        assert first != second
        assert len(first) < 30


def test_a_sweeps_table_and_a_result_are_delivered_and_a_refusal_keeps_them(project):
    project.write("flow.py", r"""
        import numpy as np
        @task
        def fit(sizes):
            Path("fit.csv").write_text("token,n\n#include,1\n#note\n")
            loop = []
            loop.append(loop)
            return {"waves": np.array([1j]), "table": Path("fit.csv"), "size": len(sizes), "loop": loop}
        @workflow
        def main():
            fits = [fit([8]), fit([8, 8])]
            deliver(combine_csvs(fits), sizes=[each["size"] for each in fits], waves=fits[0]["waves"])
            deliver(best={"table": fits[0]["table"], "more": fits[0][Path("part.txt").read_text()]})
            return fits[0]["loop"]
    """)  # fmt: skip
    done = project.write("part.txt", "size").run("--json")
    assert "fit.csv: line 3 starts with #, and was left out as a comment" in done.stderr
    assert json.loads(done.stdout)["result"] == [{"unwritable": "it contains itself"}]
    folder = project.folder / "deliverables/flow"
    with open(folder / "fit.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["sizes", "token", "n"],
            ["[8]", "#include", "1"],
            ["[8, 8]", "#include", "1"],
        ]
    assert json.loads((folder / "sizes.json").read_text()) == [1, 2]
    assert json.loads((folder / "best.json").read_text()) == {"table": "best/table/fit.csv", "more": 1}
    record = json.loads((folder / "provenance.json").read_text())
    assert record["files"] == ["best.json", "best/table/fit.csv", "fit.csv", "sizes.json", "waves.npy"]
    assert record["read_with"] == {"waves.npy": "numpy.load(path)"}

    def delivered():
        return {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")}

    before = delivered()
    refused = project.write("part.txt", "loop").run(status=2)
    assert "deliver: best['more'][0] can't be written whole: it contains itself." in refused.stderr
    assert delivered() == before
