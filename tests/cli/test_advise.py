"""`aliquot advise` on a machine's history and on a workflow's trace. Prometheus is in tests/cluster."""

import json
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from aliquot.host import history
from aliquot.model.use import JobUse, Use
from tests.flow.project import Project
from tests.helpers import ROOT, aliquot
from tests.lab import ESCAPED

BURN = [sys.executable, str(ROOT / "examples/burn.py")]
TRACE = """\
task,status,start,realtime_s,gpus,gpu_memory_mib,gpu_cores,gpu_model,gpu_size_mib,gpu_memory_known_s,gpu_peak_memory_mib,gpu_is_peak_exact
fit,completed,2026-01-01T00:00:00+00:00,60,1,40000,,A100,80000,60,1000,1
on_slurm,completed,2026-01-01T00:00:00+00:00,60,1,,,,,,,
plain,completed,2026-01-01T00:00:00+00:00,60,0,,,,,,,
"""


def by_name(text):
    return {each["workload"].rpartition(": ")[2]: each for each in json.loads(text)["workloads"]}


@pytest.mark.slow
def test_jobs_and_tasks_are_measured_with_no_exporter(lab, tmp_path):
    lab.machine.set_samples("lottery")
    Project(tmp_path).write("flow.py", f"""
        import subprocess
        @task(gpu_memory="8Gi")
        def fit(): subprocess.run({[*BURN, "--mib=3000", "--seconds=0"]}, check=True); time.sleep(10)
        main = workflow(lambda: fit())
    """)  # fmt: skip
    flow = lab.spawn([sys.executable, "-m", "aliquot", "flow", "run", "flow.py"], cwd=tmp_path)
    jobs = [lab.start("--memory 16Gi --cores 20", *BURN, "--mib=2000", "--seconds=10")]
    jobs.append(lab.start("--memory 4Gi --name neighbour", *BURN, "--mib=100", "--seconds=10"))
    greedy = "from examples.burn import *\ntry: Gpu().allocate(9000)\nexcept MemoryError: pass"
    jobs.append(lab.start("--memory 4Gi --name greedy", sys.executable, "-c", greedy))
    jobs.append(lab.start("--memory 4Gi --name escaped", *ESCAPED, *BURN, "--seconds=0"))
    for each in (*jobs, flow):
        each.finish()

    found = by_name(lab.aliquot("advise", "--json")[0])
    (burn,) = [advice for name, advice in found.items() if name.endswith(" burn.py")]
    assert 2000 < burn["peak_memory_mib"] < 2700
    assert 0 < burn["typical_cores"] < 28
    assert burn["request"].startswith(f"--memory {burn['suggested']['memory_mib']}")
    assert found["greedy"]["verdict"] == "at-limit"
    assert found["greedy"]["peak_memory_mib"] < 1000
    assert found["escaped"]["peak_memory_mib"] is None
    traced = by_name(lab.aliquot("advise", "--json", "--trace", tmp_path / "flow-work/runs/1/trace.csv")[0])["fit"]
    assert traced["peak_memory_mib"] == found["task fit"]["peak_memory_mib"] > 3000
    assert traced["request"] == f"gpu_memory={traced['suggested']['memory_mib']}"


def test_a_history_that_cannot_be_written_leaves_the_jobs_status_alone(lab):
    lab.start("", "true").finish()
    (path,) = Path(lab.env["ALIQUOT_STATE_DIR"]).rglob("history.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    assert "newer Aliquot" in lab.start("--record /absent/use.json", "sh", "-c", "exit 7").finish(7)[1]
    assert "newer Aliquot" in lab.aliquot("advise", status=1)[1]


def test_the_history_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(history, "MOST_JOBS", 3)
    for name in "01234":
        history.remember(JobUse(version=1, user="user", name=name, began=0, status=0, devices={"a": Use(seconds=1)}))
    assert [job.name for job in history.recall()] == ["2", "3", "4"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/python3 -u src/train.py --key secret", "python3 train.py"),
        ("python -m pkg.fit data.py", "python -m pkg.fit"),
        ("bash -c secret.sh", "bash"),
        ("./solver in.py", "solver"),
    ],
)
def test_a_job_is_named_for_its_program(command, name):
    assert history.name_of(command.split()) == name


def test_a_trace_reads_the_same_from_a_spreadsheet_and_an_unmeasured_task_is_not_idle(tmp_path):
    saved = tmp_path / "trace.csv"
    saved.write_text(TRACE.replace(",", ";").replace("\n", "\r\n\r\n"), "utf-8-sig")
    found = by_name(aliquot("advise", "--json", "--trace", saved).stdout)
    assert found == by_name(aliquot("advise", "--json", "--trace", "-", stdin=TRACE).stdout)
    assert [(each["request"], each["idle_device_hours"]) for each in found.values()] == [
        (None, None),
        ("gpu_memory=1280", None),
    ]


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (["--trace", "-"], "a,b\n", "no column task"),
        (["--trace", "-"], TRACE.replace(",1000", ",nan"), "line 2: gpu_peak_memory_mib is 'nan'"),
        (["--trace", "-"], TRACE.replace(",1000", ",30.000"), "no separators"),
        (["--price", "cheap"], "", "no price"),
        (["--window", "week"], "", "no duration"),
        (["--prometheus", "ftp://x"], "", "no HTTP address"),
        (["--prometheus", "127.0.0.1:1", "--match", "a}=b"], "", "names no label"),
    ],
)
def test_bad_input(arguments, stdin, said):
    assert said in aliquot("advise", *arguments, stdin=stdin, status=2).stderr


def test_a_token_and_a_tenant_reach_the_server_and_an_empty_answer_says_so():
    heard = set()

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.add((self.path.partition("?")[0], self.headers["Authorization"], self.headers["X-Scope-OrgID"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": {"result": []}}')

    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--prometheus", f"http://127.0.0.1:{server.server_port}/mimir/", "--header", "X-Scope-OrgID: team"
        said = aliquot("advise", *flags, "--window", "1h", env={"ALIQUOT_TOKEN": "secret\n"}).stdout
        server.shutdown()
    assert heard == {("/mimir/api/v1/query_range", "Bearer secret", "team")}
    assert "No use was found" in said
