"""A snapshot must compute what the session would. tests/installed has a real Jupyter kernel."""

import linecache
import sys
import textwrap
from types import ModuleType

import pytest

from aliquot.flow.session.history import History
from aliquot.flow.session.snapshot import Snapshot
from aliquot.support.errors import InputError


@pytest.fixture
def module(monkeypatch):
    def make(name):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        return vars(sys.modules[name])

    return make


def run_cells(home, cells, monkeypatch):
    """Keeps their text as IPython does."""
    for number, cell in enumerate(map(textwrap.dedent, cells)):
        home.setdefault("_ih", []).append(cell)
        name = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
        try:
            exec(compile(cell, name, "exec"), home)
        except ZeroDivisionError:
            continue


SESSIONS = {
    "a changed variable": ["N = 1", "def f(): return N", "N += 2"],
    "a cell run again": ["def g(): return 1", "def f(): return g()", "def g(): return 2"],
    "a cell that failed": ["def f(): return 1", "1 / 0\ndef f(): return 2"],
    "a default": ["N = [1]", "def f(n=N, *, m=len(N)): return n, m", "N = [2, 3]"],
    "imports": [
        "import os.path, math as m\nfrom math import pi, e\ne = 3",
        "try:\n  import absent as j\nexcept ImportError:\n  import json as j",
        "def f(): return os.path.sep, m.floor(pi), e, j.dumps(1)",
    ],
    "an array": ["import numpy as np\nA = np.arange(3)", "A[0] = 7", "def f(): return A.tolist()"],
    "classes": [
        "from dataclasses import dataclass, field\nimport enum\nfrom collections import namedtuple",
        "class Kind(enum.Enum):\n  A = 1\nPair = namedtuple('Pair', 'a b')",
        "@dataclass\nclass Base:\n  n: int = field(default=1)\n  rate = 1\n  def make(self): return Child()",
        "class Child(Base): pass",
        "ONE = Base(5)\nBase.rate = 9",
        "def f(): return repr(ONE.make()), ONE.n, ONE.rate, Kind.A.value, tuple(Pair(1, 2))",
    ],
    "a register": [
        "TABLE = {}\ndef register(g):\n  TABLE[g.__name__] = g\n  return g",
        "@register\ndef one(): return 1",
        "def f(): return TABLE['one']()",
    ],
    "decorators": [
        "import functools\nK = 2\ndef scaled(g): return lambda: K * g()",
        "@scaled\ndef g(): return 3\n@functools.cache\ndef h(): return 4",
        "def f(): return g(), h()",
    ],
    "overloads": [
        "import functools\n@functools.singledispatch\ndef g(x): return 'any'",
        "@g.register\ndef _(x: int): return 'int'",
        "def f(): return g(1), g('')",
    ],
    "lambdas and locks": [
        "import threading\nLOCK = threading.Lock()\nBY = {'a': lambda: N}\nN = 4",
        "def f(): return LOCK.locked(), BY['a']()",
    ],
    "names looked up at run time": ["def one(): return 1", "def f(): return globals()['one']()"],
    "tasks": [
        "from aliquot.flow import *\nCPUS = 2",
        "@task(cpus=CPUS)\ndef t(): return 1\nbig = t.with_options(cpus=8)\nALL = {'s': shell('s', 'ls')}",
        "CPUS = 3\ndef u(): return 2\nu = task(u, retries=1)",
        "def f(): return t.written, big.written, big(), ALL['s'].body, u.written, u()",
    ],
}


@pytest.mark.parametrize("cells", SESSIONS.values(), ids=SESSIONS)
def test_it_computes_what_the_session_does(cells, module, monkeypatch):
    home, copy = module("session"), module("snapshot")
    run_cells(home, [*cells, "unrelated = 1"], monkeypatch)
    exec(Snapshot(home, History(home, last_line=None), ["f"]).text, copy)
    assert copy["f"]() == home["f"]()
    assert "unrelated" not in copy


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (["BY = {'a': lambda: 1}", "BY['a'] = lambda: 2", "def f(): return BY"], "uses BY, which can't be sent"),
        (["def g(): return 1", "old = g", "def g(): return old()", "def f(): return g"], "an earlier g"),
        (["BIG = bytes(2**25)", "def f(): return BIG"], "Pass it as an argument"),
        (["exec('def f(): pass')"], "no source of f"),
    ],
)
def test_what_it_cannot_copy_is_refused(cells, says, module, monkeypatch):
    home = module("session")
    run_cells(home, cells, monkeypatch)
    with pytest.raises(InputError, match=says):
        Snapshot(home, History(home, last_line=None), ["f"])
