"""The table of `aliquot jobs`. What it measures is tested in tests/host."""

import re
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from aliquot.cli.job_tables import show_jobs


def test_a_device_is_called_as_its_vendor_calls_it_even_beside_an_unknown_kind(new_lab):
    lab = new_lab("1xA100-80GB,1xAscend910B3")
    lab.hold("--memory 1Gi")
    lab.hold("--npus 1")
    listed, _ = lab.aliquot("jobs")
    assert " GPU 0 " in listed
    assert " NPU 2 " in listed

    # Users share the ledger, and another's Aliquot may know a chip that ours doesn't.
    entry = Path(lab.env["ALIQUOT_STATE_DIR"], "ledger/jobs/2/started.json")
    entry.write_text(entry.read_text().replace('"Ascend910B3"', '"Ascend999"'))
    listed, _ = lab.aliquot("jobs")
    assert " device 2 " in listed


def listed_job(number, state, **facts):
    nothing = dict.fromkeys(("place", "reason", "time_limit_s", "status", "ran_s", "peak_memory_mib"))
    command = ["python", "訓練.py", "--output", "/data/" + "long-" * 30]
    usual = {"user": "alice", "name": "", "age_s": 5, "command": command, "needs": "1 whole GPU"}
    return {"id": number, "state": state, "devices": [], "after": [], "in_the_way": [], **nothing, **usual, **facts}


def crowd():
    device = {
        "kind": "nvidia",
        "index": 0,
        "memory_mib": 81920,
        "guaranteed_memory_mib": 81920,
        "cores": 40,
        "used_memory_mib": 12480,
        "used_cores": 9,
    }
    jobs = [listed_job(number, "cancelled", reason="it was cancelled by root", status=143) for number in range(1, 50)]
    jobs.append(listed_job(50, "running", devices=[device], time_limit_s=5400, user="a-user-with-a-long-name"))
    for number in range(51, 301):
        user = ("alice", "bob")[number % 2]
        reason = f"job 7 ({user}, python train.py) is of the same size and starts first. In the way: job 50 (carol)"
        jobs.append(listed_job(number, "waiting", user=user, place=number - 50, reason=reason, in_the_way=[7, 50]))
    return jobs


@pytest.mark.parametrize("width", [80, 120])
def test_a_terminal_gets_a_line_for_each_job_and_each_reason_once(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_jobs(crowd(), with_ended=True)
    lines = re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out).splitlines()
    assert all(cell_len(line) <= width and line == line.rstrip() for line in lines)
    rows = [line for line in lines if re.match(r"\d+  ", line)]
    assert [int(row.split()[0]) for row in rows] == list(range(1, 301))
    assert all("python" in row and row.endswith("...") for row in rows)
    notes = " ".join(line.strip() for line in lines if line.startswith(" "))
    assert (notes.count("cancelled by root"), notes.count("is of the same size and starts first")) == (1, 2)


def test_a_pipe_gets_each_job_and_its_reason_on_one_line(capsys):
    jobs = crowd()
    show_jobs(jobs, with_ended=False)
    heading, *lines = capsys.readouterr().out.splitlines()
    assert " ".join(heading.split()) == "JOB USER STATE AGE DEVICE MEMORY COMPUTE LIMIT COMMAND"
    for job, line in zip(jobs, lines, strict=True):
        assert line.split()[:3] == [str(job["id"]), job["user"], job["state"]]
        assert line.endswith(f"{job['reason']})" if job["reason"] else "...")
