"""Changes that must make a task run again, and changes that must not.

In a case's files, their names and its variables, @@ is 1 for the first run and 2 for the second. Each case has a folder
of its own, which is the package CASE. Its task returns 1 and then 2, unless it must be reused.
"""

from textwrap import dedent, indent
from typing import NamedTuple


class Case(NamedTuple):
    module: str  # which defines the task `compute`
    why: str | None  # some of the reason that is given for running it again
    files: dict = {}
    env: dict = {}
    before: str = ""  # shell text to run in its folder before each run


def python(body, why, files=None, top="", options="", **more):
    module = f"""\
import importlib, json, os, subprocess, sys
from pathlib import Path
from aliquot.flow import shell, task
HERE = os.path.dirname(__file__)
{dedent(top)}
@task(name="CASE", {options})
def compute():
{indent(dedent(body), "    ")}
"""
    return Case(module, why, files or {}, **more)


def bash(script, why, files=None, options="", **more):
    module = f"""\
import os
from aliquot.flow import shell
compute = lambda: shell("CASE", {script!r}, {options})(here=os.path.dirname(__file__))
"""
    return Case(module, why, files or {}, **more)


VALUE = "def value(_=None):\n    return @@\n"
METHOD = indent(VALUE, "    ")
DATA = {"data": "@@"}
READ = "int(Path(HERE, 'data').read_text())"
PRINTS = "#!/bin/sh\necho @@\n"
C_READER = """\
#include <stdio.h>
int main(int count, char **words) { return putchar(fgetc(fopen(words[count - 1], "r"))) < 0; }
"""
ONCE = "[ -e done ] && exit; touch done; "

CODE = {
    "imported_by_name": python(
        "return importlib.import_module('CASE.' + 'linear').value()", "linear.py changed", {"linear.py": VALUE}
    ),
    "loaded_and_then_found_by_name": python(
        "return getattr(importlib.import_module('CASE.' + 'linear'), 'value')()",
        "the function CASE.linear.value changed",
        {"linear.py": VALUE},
        top="from . import linear",
    ),
    "loaded_from_a_path": python(
        "import runpy\nreturn runpy.run_path(HERE + '/settings.py')['depth']",
        "settings.py",
        {"settings.py": "depth = @@"},
    ),
    "globals": python("return globals()['val' + 'ue']()", "the function CASE.tasks.value changed", top=VALUE),
    "evaluated": python("return eval('RATE')", "CASE.tasks.RATE changed", top="RATE = @@"),
    "sys_modules": python("return sys.modules[__name__].RATE", "RATE changed", top="RATE = @@"),
    "task_found_by_name": python("return globals()['value']()", "value changed", top="@task\n" + VALUE),
    "subclass": python(
        "return Model.__subclasses__()[0]().value()",
        "the class CASE.models.Linear changed",
        {"models.py": "class Model: ...\nclass Linear(Model):\n" + METHOD},
        top="from .models import Model",
    ),
    "subclass_hook": python(
        "from .models import Model\nreturn Model.known[0]().value()",
        "the class CASE.models.Linear changed",
        {
            "models.py": "class Model:\n    known = []\n    def __init_subclass__(cls): cls.known.append(cls)\n"
            "class Linear(Model):\n" + METHOD
        },
    ),
    "registry": python(
        "from .losses import LOSSES\nreturn LOSSES[0]()",
        "the function CASE.losses.value changed",
        {"losses.py": "LOSSES = []\ndef register(f):\n    LOSSES.append(f)\n@register\n" + VALUE},
    ),
    "patched_on_import": python(
        "return json.depth", "CASE.patches", {"patches.py": "import json\njson.depth = @@"}, top="from . import patches"
    ),
    "patch_newly_imported": python(
        "return getattr(json, 'width', 1)",
        "CASE.patch2",
        {"patch1.py": "", "patch2.py": "import json\njson.width = 2"},
        top="from . import patch@@",
    ),
    "global_set_by_a_call": python(
        "from . import state\nreturn state.DEPTH",
        "configure changed",
        {"state.py": "DEPTH = 0\ndef configure():\n    global DEPTH\n    DEPTH = @@\n_ = configure()"},
    ),
    "unpickled_class": python(
        "import pickle\nreturn pickle.loads(b'cCASE.tasks\\nModel\\n(tR.').value()",
        "the class CASE.tasks.Model changed",
        top="class Model:\n" + METHOD,
    ),
    "docstring": python("return int(told.__doc__)", "the module CASE.tasks changed", top="def told(): '@@'"),
    "named_in_a_query": python(
        "import pandas\nreturn int(pandas.Series([1, 2]).to_frame('x').query('x == @LIMIT').x.iloc[0])",
        "LIMIT changed",
        top="LIMIT = @@",
    ),
    "module_getattr": python(
        "return lazy.depth",
        "__getattr__ changed",
        {"lazy.py": "def __getattr__(name):\n    if name == 'depth': return @@\n    raise AttributeError"},
        top="from . import lazy",
    ),
    "method_called_on_import": python(
        "from .state import config\nreturn config.depth",
        "CASE.state",
        {"state.py": "class C:\n    def load(self, n): self.depth = n\nconfig = C()\nloaded = config.load(@@)"},
    ),
    "named_in_an_expression": python("import pandas\nreturn int(pandas.eval('LIMIT + 0'))", "LIMIT", top="LIMIT = @@"),
    "new_plugin": python(
        "sys.path.append(HERE + '/site-packages')\nimport importlib.metadata\n"
        "return len(importlib.metadata.entry_points(group='lab'))",
        "a package with plugins was installed",
        {"site-packages/p@@-1.dist-info/entry_points.txt": "[lab]\np@@ = p@@"},
    ),
    "named_in_an_annotation": python(
        "import typing\nreturn typing.get_type_hints(Outer)['parts'].__args__[0].size",
        "Inner changed",
        top="class Inner: size = @@\nclass Outer:\n    parts: 'list[Inner]'",
    ),
    "child_script": python(
        "return int(subprocess.check_output([sys.executable, HERE + '/train.py']))",
        "train.py changed",
        {"train.py": "print(@@)"},
    ),
    "child_scripts_module": bash(
        'PYTHONDONTWRITEBYTECODE= python "$here/train.py"',
        "model.py changed",
        {"train.py": "import model\nprint(model.value())", "model.py": VALUE},
    ),
    "optional_module": python(
        "sys.path.append(HERE)\ntry:\n    import speedup2\nexcept ImportError:\n    return 1\nreturn 2",
        "speedup2, which it looked for, is new",
        {"speedup@@.py": ""},
    ),
    "package_edited_in_place": python(
        "sys.path.append(HERE + '/site-packages')\nimport lab\nreturn lab.value()",
        "the package lab changed",
        {"site-packages/lab/__init__.py": VALUE, "site-packages/lab-1.dist-info/RECORD": "lab/__init__.py,,"},
    ),
    "native_library": python(
        "import ctypes\nreturn ctypes.CDLL(HERE + '/libouter.so').outer()",
        "libinner.so changed",
        {
            "inner.c": "int inner(void) { return @@; }",
            "outer.c": "int inner(void); int outer(void) { return inner(); }",
        },
        before="cc -shared -fPIC inner.c -o libinner.so; "
        + ONCE
        + "cc -shared -fPIC outer.c -o libouter.so -L. -linner -Wl,-rpath,'$ORIGIN'",
    ),
    "program": bash('"$here/tool"', "tool changed", {"tool": PRINTS}),
    "program_on_another_path": bash(
        "chosen-tool",
        "the program chosen-tool is now found in another place",
        {"1/chosen-tool": "#!/bin/sh\necho 1", "2/chosen-tool": "#!/bin/sh\necho 2"},
        env={"PATH": "HERE/@@"},
    ),
    "program_that_appears": python(
        "try:\n    return int(subprocess.check_output(['new-tool-2']))\nexcept OSError:\n    return 1",
        "new-tool-2",
        {"bin/new-tool-@@": PRINTS},
        env={"PATH": "HERE/bin"},
    ),
}

FILES = {
    "named_by_a_string": python(f"return {READ}", "CASE/data changed", DATA),
    "with_its_old_time": python(f"return {READ}", "data changed", DATA, before="touch -d 2020-01-01 data"),
    "read_into_a_cycle": python(
        "return CONFIG['depth']", "data changed", DATA, top=f"CONFIG = {{'depth': {READ}}}\nCONFIG['self'] = CONFIG"
    ),
    "read_into_a_closure": python(
        "return get()", "data changed", DATA, top=f"def make(n): return lambda: n\nget = make({READ})"
    ),
    "read_into_a_cache_by_another_statement": python(
        "return get()",
        "data changed",
        DATA,
        top=f"import functools\n@functools.cache\ndef get(): return {READ}\nUNUSED = get()",
    ),
    "read_into_a_parser": python(
        "from .state import parser\nreturn int(parser['a']['b'])",
        "a.ini changed",
        {
            "a.ini": "[a]\nb = @@",
            "state.py": "import configparser\nparser = configparser.ConfigParser()\n"
            "found = parser.read(__file__.replace('state.py', 'a.ini'))",
        },
    ),
    "read_by_a_lazy_property": python(
        "from .state import lazy\nreturn lazy.depth",
        "data changed",
        DATA
        | {
            "state.py": "import functools, pathlib\nclass Lazy:\n    @functools.cached_property\n"
            "    def depth(self): return int(pathlib.Path(__file__).with_name('data').read_text())\n"
            "lazy = Lazy()\nUNUSED = lazy.depth + 1"
        },
    ),
    "downloaded_once": bash(
        '[ -d "$here/got" ] || { mkdir "$here/got"; echo 1 > "$here/got/data"; }; cat "$here/got/data"',
        "got/data changed",
        before="[ @@ = 1 ] || echo 2 > got/data",
    ),
    "touched_and_then_filled": bash(
        'touch "$here/skip"; echo $((1 + $(wc -l < "$here/skip")))', "skip changed", before="[ @@ = 1 ] || echo > skip"
    ),
    "added_to_a_folder": python(
        "return max(map(int, os.listdir(HERE + '/samples')))",
        "added to or removed from CASE/samples/",
        {"samples/@@": ""},
    ),
    "added_deep_in_a_folder": bash('find "$here/runs" -type f | wc -l', "runs/a/b/", {"runs/a/b/@@": ""}),
    "matched_by_the_shell": bash('set -- "$here"/runs/*.csv; echo $#', "runs/", {"runs/@@.csv": ""}),
    "appears": python("return 1 + os.path.exists(HERE + '/flag-2')", "flag-2, which it looked", {"flag-@@": ""}),
    "appears_to_the_shell": bash('[ -f "$here/flag-2" ] && echo 2 || echo 1', "flag-2", {"flag-@@": ""}),
    "is_removed": python(
        "return 2 - os.path.exists(HERE + '/flag')", "flag is gone", before="touch flag; [ @@ = 1 ] || rm flag"
    ),
    "size": python("return os.path.getsize(HERE + '/data')", "data changed", before="head -c @@ /dev/zero > data"),
    "read_by_c": python(
        "import ctypes\nlibc = ctypes.CDLL(None)\nreturn int(os.read(libc.open(os.fsencode(HERE + '/data'), 0), 1))",
        "data changed",
        DATA,
    ),
    "read_with_libcs_own_functions": python(
        "import ctypes\nreturn int(os.read(ctypes.CDLL('libc.so.6').open(os.fsencode(HERE + '/data'), 0), 1))",
        "data changed",
        DATA,
    ),
    "read_by_a_deeply_bound_library": python(
        "import ctypes\nreturn ctypes.CDLL(HERE + '/lib.so', os.RTLD_DEEPBIND).first(os.fsencode(HERE + '/data'))",
        "data changed",
        DATA | {"lib.c": '#include <stdio.h>\nint first(char *path) { return fgetc(fopen(path, "r")) - 48; }'},
        before=ONCE + "cc -shared -fPIC lib.c -o lib.so",
    ),
    "read_by_a_static_program": bash(
        '"$here/reader" "$here/data"',
        "data changed",
        DATA | {"reader.c": C_READER},
        before=ONCE + "cc -static reader.c -o reader",
    ),
    "database": python(
        "import sqlite3\nreturn sqlite3.connect(HERE + '/db').execute('pragma user_version').fetchone()[0]",
        "db changed",
        before="python -c \"import sqlite3; sqlite3.connect('db').execute('pragma user_version = @@')\"",
    ),
    "sourced": bash('source "$here/settings.sh"; echo $depth', "settings.sh changed", {"settings.sh": "depth=@@"}),
    "sourced_by_setup": bash(
        'echo "$depth"',
        "settings.sh changed",
        {"settings.sh": "depth=@@"},
        options="setup=f'. \"{os.path.dirname(__file__)}/settings.sh\"'",
    ),
    "relative_to_another_folder": bash('cd "$here/sub"; cat ../data', "data changed", DATA | {"sub/x": ""}),
    "through_its_own_link": bash('ln -s "$here" in; cat in/data; rm in', "data changed", DATA),
    "in_scratch_space": bash('cp "$here/data" .; cat data', "data changed", DATA, options="scratch=True"),
    "link_turned": python(
        "return int(Path(HERE, 'latest').resolve().name)",
        "latest leads to another place",
        {"1/x": "", "2/x": ""},
        before="ln -sfn @@ latest",
    ),
    "link_entered": bash(
        'cd "$here/latest"; cat data', "latest", {"1/data": "1", "2/data": "2"}, before="ln -sfn @@ latest"
    ),
    "with_an_empty_environment": python(
        "return int(subprocess.check_output(['/bin/cat', HERE + '/data'], env={}))", "data changed", DATA
    ),
    "in_a_thread": python(
        "from concurrent.futures import ThreadPoolExecutor\nreturn ThreadPoolExecutor().submit(read).result()",
        "data changed",
        DATA,
        top=f"def read(): return {READ}",
    ),
    "just_before_it_leaves_at_once": python(
        f"import atexit\natexit.register(os._exit, 0)\nreturn {READ}", "data changed", DATA
    ),
    "in_a_forked_worker": python(
        "import multiprocessing\nwith multiprocessing.Pool(1) as pool:\n    return pool.apply(read)",
        "data changed",
        DATA,
        top=f"def read(): return {READ}",
    ),
    "after_every_descriptor_is_closed": python(f"os.closerange(3, 2000)\nreturn {READ}", "data changed", DATA),
    "odd_name": python(
        "return int(open(os.fsencode(HERE) + b'/a \\n\\xff').read())", "changed", before="echo @@ > $'a \\n\\xff'"
    ),
    "counter": python(
        f"count = {READ} + 1\nPath(HERE, 'data').write_text(str(count))\nreturn count",
        "data changed while it ran",
        before=ONCE + "echo 0 > data",
    ),
    "saved_for_next_time": python(
        f"if not Path(HERE, 'data').exists():\n    Path(HERE, 'data').write_text('1')\n    return 1\nreturn {READ}",
        "data changed",
        before="[ @@ = 1 ] || echo 2 > data",
    ),
}


def variable(make, text, **more):
    return make(text, "CASE_SEED", env={"CASE_SEED": "@@"}, **more)


VARIABLES = {
    "in_python": variable(python, "return int(os.environ['CASE_SEED'])"),
    "on_import": variable(
        python,
        "from .settings import SEED\nreturn SEED",
        files={"settings.py": "import os\nSEED = int(os.getenv('CASE_SEED'))"},
    ),
    "newly_set": python("return int(os.getenv('CASE_2', 1))", "the variable CASE_2 changed", env={"CASE_@@": "@@"}),
    "newly_set_for_a_shell": bash('echo "${CASE_2:-1}"', "the variable CASE_2 changed", env={"CASE_@@": "@@"}),
    "from_a_copy": variable(python, "return int(dict(os.environ)['CASE_' + 'SEED'])"),
    "from_a_copy_that_is_passed_on": variable(
        python,
        "env = os.environ.copy()\nsubprocess.run(['true'], env=env)\nreturn int(env[NAME])",
        top="NAME = 'CASE_SEED'",
    ),
    "with_a_logins_name": python("return int(os.environ['WINDOW'])", "WINDOW changed", env={"WINDOW": "@@"}),
    "place_in_a_job_array": bash("echo $SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_ID", env={"SLURM_ARRAY_TASK_ID": "@@"}),
    "in_c": variable(
        python,
        "import ctypes\nget = ctypes.CDLL(None).getenv\nget.restype = ctypes.c_char_p\nreturn int(get(b'CASE_SEED'))",
    ),
    "in_a_shell": variable(bash, 'echo "$CASE_SEED"'),
    "in_arithmetic": variable(bash, "echo $((CASE_SEED))"),
    "by_a_computed_name": variable(bash, 'end=SEED; name=CASE_$end; echo "${!name}"'),
    "from_a_listing": variable(bash, "env | sed -n 's/^CASE_S...=//p'"),
    "in_a_childs_shell": variable(python, "return int(subprocess.check_output('echo $CASE_SEED', shell=True))"),
    "in_a_script_that_it_writes": variable(
        python, "Path('s.sh').write_text('echo $CASE_SEED')\nreturn int(subprocess.check_output(['sh', 's.sh']))"
    ),
    "in_an_isolated_python": variable(bash, 'python -I -c \'import os; print(os.environ["CASE_" + "SEED"])\''),
    "in_awk": variable(bash, 'awk -f "$here/seed.awk"', files={"seed.awk": 'BEGIN { print ENVIRON["CASE_SEED"] }'}),
    "its_own_size": bash("echo $ALIQUOT_TASK_MEMORY_MIB", "ALIQUOT_TASK_MEMORY_MIB changed", options="memory=@@"),
    "cache_off": python(
        "return int(os.stat(HERE + '/data').st_mtime)",
        "its cache is off",
        options="cache=False",
        before="touch -d @@@ data",
    ),
}

MUST_RERUN = CODE | FILES | VARIABLES

MUST_RESUME = {
    "comment_and_other_function": python(
        "return used()", None, {"tools.py": "def used():\n    return 1  # @@\n" + VALUE}, top="from .tools import used"
    ),
    "another_task": python(
        "return globals()['used']()",
        None,
        top="def used(): return 1\n@task\n" + VALUE + "other = shell('o', 'echo @@')",
    ),
    "another_tasks_class_and_constants": python(
        "return 1",
        None,
        top="import dataclasses\nRATES = dict(a=@@)\n@dataclasses.dataclass\nclass Other:\n    size: int = @@",
    ),
    "another_tasks_files": python(
        "return 1",
        None,
        DATA | {"other.sh": "echo @@"},
        top=f"""
        def load(): return {READ}
        SIZE = load()
        with open(HERE + '/data') as file:
            CONFIG = json.load(file)
        SEED = os.environ['CASE_SEED']
        other = shell('other', Path('other.sh'))
        """,
        env={"CASE_SEED": "@@"},
    ),
    "other_code_with_workers": python(
        "from multiprocessing import get_context\nwith get_context('spawn').Pool(1) as pool: return pool.apply(used)",
        None,
        top="def used(): return 1\n" + VALUE,
    ),
    "comment_in_a_child_script": bash(
        'python "$here/train.py"',
        None,
        {"train.py": "import model  # @@\nprint(1)", "model.py": "# @@", "plot@@.py": "", "notes": "@@"},
    ),
    "rewritten_as_it_was": python(f"return {READ}", None, before="echo 1 > data"),
    "libraries_and_a_new_package": python(
        "sys.path.append(HERE + '/site-packages')\nimport importlib.metadata, numpy\n"
        "importlib.metadata.version('numpy')\nreturn 1",
        None,
        {"site-packages/new@@.py": "", "site-packages/new-@@.dist-info/METADATA": ""},
    ),
    "login": python(
        "import tempfile\nos.listdir(tempfile.mkdtemp())\nos.getenv('SSH_TTY'), os.getenv('SLURM_JOB_ID')\nreturn 1",
        None,
        {"tmp@@/x": ""},
        env={"SSH_TTY": "@@", "TMPDIR": "HERE/tmp@@", "XDG_SESSION_ID": "@@"},
    ),
    "variables_passed_on": python(
        "subprocess.run(['true'], env={**os.environ, 'A': 'b'})\nsubprocess.run(['true'], env=os.environ)\nreturn 1",
        None,
    ),
    "variables_copied_and_passed_on": python(
        "env = os.environ.copy()\nenv['A'] = env.get('B', '')\nsubprocess.run(['true'], env=env)\nreturn 1", None
    ),
    "comment_in_a_shell": bash("# draft @@\necho '1'  # it's @@", None),
    "temporary_files": bash(
        'file=$(mktemp); folder=$(mktemp -d); seq 9 | sort -S 1b -T "$folder" > "$file"; head -1 "$file"; '
        'ls "$folder"; rm -r "$file" "$folder"',
        None,
    ),
    "its_log_and_copies": bash(
        'mkdir -p "$here/out"; [ -e "$here/log" ] || :; date >> "$here/log"; echo 1 | tee "$here/out/copy"',
        None,
        before="echo @@ >> log",
    ),
    "the_systems_files": bash("cat /proc/uptime /etc/passwd > /dev/null; ls /dev /tmp > /dev/null; echo 1", None),
    "more_time_memory_and_cpus": python("import numpy\nreturn 1", None, options="time='@@h', memory='@@Gi', cpus=@@"),
    "untracked": python(
        f"os.environ['CASE_TOKEN'], {READ}\nreturn 1",
        None,
        DATA,
        options="untracked=['CASE/d*', '$CASE_*']",
        env={"CASE_TOKEN": "@@"},
    ),
}
