"""What docs/commands.md promises of every command."""

import os
import subprocess
import sys

import click
import pytest

from aliquot.cli.main import main
from aliquot.flow.settings.resources import parse_settings
from tests.docs.shell import parsed
from tests.helpers import ALIQUOT, aliquot, eventually


def value(line, name):
    return parsed(f"aliquot {line}")[0].params[name]


@pytest.mark.parametrize(
    ("written", "mib"), [*((text, 8192) for text in ("8Gi", "8G", "8GB", "8gib", "8192", "8192M")), ("1.1Gi", 1127)]
)
def test_a_job_and_a_task_read_a_size_alike(written, mib):
    assert value(f"run --memory {written} x", "memory_mib") == mib
    assert parse_settings({"gpu_memory": written}) == {"gpu_memory_mib": mib}


def test_a_job_also_takes_a_pods_sizes_and_a_percent_sign():
    assert [value(f"run --memory {text} x", "memory_mib") for text in ("3k", "8589934592")] == [3000, 8589934592]
    assert value("run --cores 30% x", "cores") == value("run --cores 30 x", "cores") == 30


@pytest.mark.parametrize(
    ("line", "name", "unit_s"),
    [
        ("cancel 1 --grace", "grace", 1),
        ("load -d", "duration", 1),
        ("top -n", "interval", 1),
        ("agent --interval", "interval", 1),
        ("advise --window", "window", 1),
        ("advise --min-hours", "min_hours", 3600),
        ("profiling pause --minutes", "minutes", 60),
        ("env clean --keep-days", "keep_days", 86400),
        ("exporter -c", "collect_interval", 0.001),
    ],
)
def test_durations_are_read_alike(line, name, unit_s):
    assert value(f"{line} 90", name) == pytest.approx(90)
    for text in ("1h", "3600s", "59m60s", "1:00:00"):
        assert value(f"{line} {text}", name) == pytest.approx(3600 / unit_s)
    for text in ("nan", "inf", "1e999", "-1", "soon", "''"):
        with pytest.raises(click.BadParameter):
            value(f"{line} {text}", name)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("rn", "Did you mean run?"),
        ("flow stat", "Did you mean status? See aliquot flow --help."),
        ("jobs --jsno", "--json"),
        ("replay pods.csv", "missing option '--nodes'"),
        ("dashboard", "grafana, cloud-monitoring, alerts"),
        ("run --cores 101 x", "--cores: 101 is out of range. Give from 0 to 100."),
        ("run --memory 1.5 x", "--memory: '1.5' is no size."),
        ("top -n 0", "--interval: 0 is out of range. Give from 0.2s to 1h."),
    ],
)
def test_what_the_parser_refuses_is_one_line(line, says, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["aliquot", *line.split()])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    output, errors = capsys.readouterr()
    assert (output, errors[:9], errors.count("\n")) == ("", "aliquot: ", 1)
    assert says in errors


def test_help_and_tab_import_no_command():
    script = (
        "import sys; from aliquot.cli.main import aliquot, click; context = click.Context(aliquot)\n"
        "context.get_help(); aliquot.shell_complete(context, '')\n"
        "print(*sorted(name for name in sys.modules if name.startswith('aliquot.cli.')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"aliquot.cli.groups aliquot.cli.main\n"


def test_tab_completes_in_a_real_bash(tmp_path):
    typed = {
        "aliquot fl\tru\t--prof\tclu\t": "flow run --profile cluster",
        "aliquot plan man\t--pol\tle\t": "plan manifest.yaml --policy least-waste",
        "aliquot sim --devices 1xT4,2xH1\t-- aliquot loa\tten\t": (
            "sim --devices 1xT4,2xH100-80GB -- aliquot load tensor"
        ),
        "aliquot run -- aliquo\t": "run -- aliquot",
        "aliquot run -- python man\t": "run -- python manifest.yaml",
    }
    (tmp_path / "manifest.yaml").touch()
    (tmp_path / "aliquot.toml").write_text("[profiles.cluster]")
    (tmp_path / ".bashrc").write_text("PS1=ready" + aliquot("completion", "bash").stdout)
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    variables = {"HOME": str(tmp_path), "PATH": f"{ALIQUOT.parent}:{os.defpath}", "TERM": "dumb"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["bash", "-i"], cwd=tmp_path, env=variables, start_new_session=True, **streams) as bash:
        try:
            eventually(lambda: b"ready" in os.read(ours, 65536), ignoring=BlockingIOError)
            # Ctrl-A goes to the start, so that the completed line is written down and not run.
            os.write(ours, "".join(f"{keys}\x01echo >>lines \n" for keys in typed).encode() + b"exit\n")
            bash.wait(120)
        finally:
            bash.kill()
            os.close(ours)
            os.close(theirs)
    assert (tmp_path / "lines").read_text().splitlines() == [f"aliquot {line}" for line in typed.values()]
