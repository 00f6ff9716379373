import csv

from aliquot.flow.output.report import write_reports
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.runs import RunInfo, TaskRecord
from aliquot.monitor.advice.trace import from_trace


def test_users_text_stays_text_and_advice_names_tasks_as_they_were_named(tmp_path):
    names = ["=1+2", "@cmd", "-x", "'=quoted", "'plain", "a\x1b[2Jb"]
    records = [
        TaskRecord(1, name, name, "failed", problem=name, why=(name,), began=9, ended=10, resources=Resources(gpus=1))
        for name in names
    ]
    write_reports(tmp_path, RunInfo(1, "flow.py", "main", {}, "local", "host", 1, began=1), records)
    text = (tmp_path / "trace.csv").read_text()
    assert "\x1b" not in text
    assert not [cell for row in csv.reader(text.splitlines()) for cell in row if cell.startswith(tuple("=+-@"))]
    assert [run.workload for run in from_trace(text.encode())] == [*names[:-1], "a\\x1b[2Jb"]
