"""Types the manual's shell blocks into bash, on a simulated machine and in a copy of examples/."""

import re
import select
import shutil
import signal
import sysconfig
import zipfile
from contextlib import closing
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from aliquot.flow.environments.locking import own_requirements
from tests.docs.shell import PAGES, calls, commands, parsed
from tests.exporter import Scraper, free_port
from tests.flow.environments.wheels import make_wheel
from tests.helpers import ALIQUOT, ROOT, eventually
from tests.lab import Lab

NOT_RUN = {
    r"^make (run|test)$": "CI runs them itself, and this test is inside one",
    r"^make image": "needs Docker or buildah, and a registry",
    r"\b(kubectl|helm|kube-scheduler) ": "needs a cluster, as in tests/cluster",
    r"^aliquot (doctor$|status|resize pod/|defrag|scheduler|agent|exporter -k)": "needs a cluster, as in tests/cluster",
    r"aliquot selftest": "takes minutes, and tests/selftest and tests/cluster run it",
    r"^sudo ": "needs root and systemd, as in tests/cluster",
    r"devices\.yaml": "reads what kubectl has fetched",
    r"\bgcloud |^(PROJECT|POOL)=": "needs Google Cloud",
    r"--profile cluster": "needs Slurm, as in tests/cluster",
    r"--prometheus ": "needs Prometheus, as in tests/cluster",
    r"--url https://node-1": "needs another machine",
    r"^aliquot kernels build .* --gpu ": "needs the cuda extra, as in tests/toolkit",
    r"prebuilt": "compiles for longer than CI can spare, and tests/kernels runs the same kernels",
    r"^(python3 -m pip|uv tool|export (PATH|UV_\w+)=)": "installs from the network, as in tests/installed",
}
PROGRAMS = {"aliquot", "python", "cat", "cd", "mkdir", "sed"}  # Any other has to be listed above, or added here.

# Later pages of a group go on in the folder and the project that the earlier ones made.
TOGETHER = ("workflows.md", "environments.md", "advice.md")


def is_left_out(line):
    return any(re.search(pattern, line) for pattern in NOT_RUN)


def runnable(page):
    return [line for line in commands(page) if not is_left_out(line)]


def test_every_reason_for_not_running_is_needed():
    every = [line for page in PAGES for line in commands(page)]
    for pattern in NOT_RUN:
        assert any(re.search(pattern, line) for line in every), pattern


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Wheels that only point to what is installed here, since copying and compiling numba would take a minute."""
    folder = tmp_path_factory.mktemp("index")
    for name in {Requirement(line).name for line in own_requirements(None)}:
        stem = f"{name.replace('-', '_')}-{metadata.version(name)}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.pth", sysconfig.get_path("purelib"))
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {metadata.version(name)}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", about)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
    make_wheel(folder, "pandas", "1")
    return {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(folder), "UV_CACHE_DIR": str(folder / "cache")}


class Reader:
    """Someone at a shell. Only the port and the length of loads differ from what is written."""

    def __init__(self, lab, home, variables):
        self.lab, self.folder, self.exporter, self.port = lab, home, None, free_port()
        self.variables = variables | {"HOME": str(home), "PATH": f"{ALIQUOT.parent}:{lab.env['PATH']}"}

    def type(self, line):
        assert {words[0] for words in calls(line)} <= PROGRAMS, f"neither run nor listed in NOT_RUN: {line}"
        line = line.replace("127.0.0.1:9400", f"127.0.0.1:{self.port}")
        last = (parsed(line) or [None])[-1]
        name = last and last.info_name
        if name == "exporter":
            assert last.params["address"] == f"127.0.0.1:{self.port}", f"not on loopback: {line}"
            self.stop_exporter()
            self.exporter = self.start(f"exec {line}")
            Scraper(self.port).until(lambda metrics: metrics.all("DCGM_FI_DEV_FB_USED"))
        elif line.endswith("&"):
            self.start(line.removesuffix("&"))
            eventually(self.lab.jobs)
        elif name == "load" and last.params["forever"]:
            job = self.start(f"exec {line}")
            assert select.select([job.stdout], [], [], 120)[0], line
            assert "GPU 0" in job.stdout.readline(), line
            job.terminate()
            job.finish()
        else:
            if re.search(r"burn\.py( --seconds \d+)?$", line):
                line += " --seconds 0.1"
            if name == "load":
                line += " --duration 10ms"
            output, _ = self.start(f"{line} && echo && pwd").finish()
            self.folder = output.splitlines()[-1]

    def start(self, line):
        return self.lab.spawn(["bash", "-o", "pipefail", "-c", line], self.variables, cwd=self.folder)

    def stop_exporter(self):
        if self.exporter:
            self.exporter.send_signal(signal.SIGTERM)
            self.exporter.finish()


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param(TOGETHER, marks=pytest.mark.slow),
        *((page,) for page in PAGES if page not in TOGETHER and runnable(page)),
    ],
    ids="+".join,
)
def test_the_commands_run_as_written(pages, index, tmp_path, tmp_path_factory, monkeypatch):
    for name in ("ALIQUOT_STORE", "ALIQUOT_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with closing(Lab(tmp_path_factory.mktemp("lab"), "1xA100-80GB")) as lab:
        reader = Reader(lab, tmp_path, index)
        for line in (line for page in pages for line in runnable(page)):
            print("$", line)
            reader.type(line)
        reader.stop_exporter()
