"""A workflow's own cost: 200 trivial shell tasks beside Snakemake and bare processes, resuming many, and recording.

python -m benchmarks.flow [--peer PATH] [--earlier FOLDER]. Exits 1 if a target is missed.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import aliquot
from aliquot.flow.cache.shared import Shared
from aliquot.flow.workdir.recording import Recorder
from benchmarks.overhead import interleaved, seconds

TASKS, AT_ONCE = 200, 2
FILES = {
    "flow.py": """
from aliquot.flow import shell, workflow
write = shell("write", 'echo "$n" > out.txt', outputs="out.txt")
@workflow
def main(count: int):
    for n in range(count):
        write(n=n)
""",
    "aliquot.toml": f"[profiles.local]\nmax_cpus = {AT_ONCE}\n",
    "Snakefile": f"""
rule all:
    input: expand("out/{{n}}.txt", n=range({TASKS}))
rule write:
    output: "out/{{n}}.txt"
    shell: "echo {{wildcards.n}} > {{output}}"
""",
    "bare.py": f"""
import subprocess
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor({AT_ONCE}) as pool:
    list(pool.map(lambda n: subprocess.run(["bash", "-c", f"echo {{n}} > {{n}}.txt"], check=True), range({TASKS})))
""",
}


READING_FLOW = """
import os
from aliquot.flow import task, workflow
@task
def read(folder):
    import numpy
    sizes = []
    for name in os.listdir(folder):
        with open(f"{folder}/{name}", "rb") as file:
            sizes.append(len(file.read()))
    return int(numpy.sum(sizes))
main = workflow(lambda: read(os.path.abspath("data")))
"""
FILES_READ, FILE_BYTES = 1000, 4096


def ours(*words, source=None):
    """The command for a run, with the Aliquot in the folder `source` if there is one."""
    start = ["env", f"PYTHONPATH={source}/src"] if source else []
    return [*start, sys.executable, "-m", "aliquot", "flow", "run", "flow.py", *map(str, words)]


def new_folder(parent, files=FILES):
    folder = Path(tempfile.mkdtemp(dir=parent))
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def timed(command, folder, **options):
    return seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True, **options))


def timed_tasks(command, folder, count):
    took_s = timed(command, folder)
    written = [path for path in folder.rglob("*.txt") if ".snakemake" not in path.parts]
    assert len(written) == count, f"{command} did other work"
    return took_s


def small_tasks(parent, peer):
    commands = {"aliquot": ours("--count", TASKS), "bare processes": [sys.executable, "bare.py"]}
    if peer:
        commands["snakemake"] = [peer, f"--cores={AT_ONCE}", "--quiet"]
        commands["snakemake, greedy"] = [*commands["snakemake"], "--scheduler=greedy"]
    runs = {
        name: lambda command=command: timed_tasks(command, new_folder(parent), TASKS)
        for name, command in commands.items()
    }
    fresh = interleaved(runs, 9, statistics.median)
    for name, took_s in fresh.items():
        print(f"{TASKS} tasks, {name:18}{took_s:7.2f} s{took_s / fresh['aliquot']:7.2f} times ours", flush=True)
    ratio = fresh["aliquot"] / fresh["bare processes"]
    print(f"Ours takes {ratio:.2f} times what bare processes take (at most 3).")
    return ratio <= 3 and (not peer or 4 * fresh["aliquot"] <= fresh["snakemake"])


def resuming(parent, earlier):
    cases = {"few": (1000, None), "many": (10_000, None)}
    if earlier:
        cases["earlier"] = (10_000, earlier)
    runs = {
        name: partial(timed_tasks, ours("--count", count, source=source), new_folder(parent), count)
        for name, (count, source) in cases.items()
    }
    interleaved(runs, 1, min)
    took_s = interleaved(runs, 5, statistics.median)
    few, many = took_s["few"], took_s["many"]
    print(f"Resuming 1,000 takes {few:.2f} s and 10,000 takes {many:.2f} s: {many / few:.1f} times (at most 12).")
    if earlier:
        before = took_s["earlier"]
        print(f"The earlier Aliquot takes {before:.2f} s: ours is {many / before:.2f} times (at most 1).")
    return many <= 12 * few and many <= took_s.get("earlier", many)


def recording(parent, earlier):
    """Times one task's own script with the recorder and without, and then whole runs beside the earlier Aliquot's."""
    files = {"flow.py": READING_FLOW} | {f"data/{n}": "x" * FILE_BYTES for n in range(FILES_READ)}
    folder = new_folder(parent, files)
    timed(ours(), folder)
    (task,) = folder.glob("flow-work/??/*")
    log = task / ".command.reads"
    recorder = Recorder(Shared(folder / "flow-work/shared")).variables(task, inherited_preloads="")

    def script(variables):
        log.unlink(missing_ok=True)
        log.touch()
        took_s = timed(["bash", ".command.sh"], task, env=os.environ | variables)
        assert (log.read_bytes().count(b"/data/") >= FILES_READ) == bool(variables)
        return took_s

    # A machine's speed drifts by more than is being measured, so each run is compared with the one beside it.
    took_s = interleaved({"on": partial(script, recorder), "off": partial(script, {})}, 201, list)
    slowing = statistics.median(on / off for on, off in zip(took_s["on"], took_s["off"], strict=True)) - 1
    unrecorded_ms = 1000 * statistics.median(took_s["off"])
    print(
        f"A task that imports NumPy and reads {FILES_READ:,} files takes {unrecorded_ms:.0f} ms, "
        f"and {slowing:.1%} more when it is recorded (at most 5%)."
    )
    if earlier:

        def whole_run(source):
            shutil.rmtree(folder / "flow-work")
            return timed(ours(source=source), folder)

        runs = {"now": partial(whole_run, None), "before": partial(whole_run, earlier)}
        now, before = interleaved(runs, 21, statistics.median).values()
        print(f"Its whole run takes {now:.2f} s: {now / before:.2f} times the earlier Aliquot's.")
    return slowing <= 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the snakemake command, by path")
    parser.add_argument("--earlier", type=os.path.abspath, help="a checkout of an earlier Aliquot")
    options = parser.parse_args()
    for source in (Path(aliquot.__file__).parent, *([f"{options.earlier}/src"] if options.earlier else [])):
        compileall.compile_dir(source, quiet=1)  # as pip does, and did for the peer
    with tempfile.TemporaryDirectory() as parent:
        met = [small_tasks(parent, options.peer), recording(parent, options.earlier), resuming(parent, options.earlier)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
