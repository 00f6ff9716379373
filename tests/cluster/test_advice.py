"""`aliquot advise` against a real Prometheus, behind TLS and a password, that holds a generated week."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime

import bcrypt
import pytest
from playwright.sync_api import sync_playwright

from tests.cluster import week
from tests.cluster.daemon import Daemon
from tests.exporter import free_port
from tests.helpers import aliquot, eventually


@pytest.fixture(scope="module")
def advise(sandboxed, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("week"), f"127.0.0.1:{free_port()}"
    (folder / "week.txt").write_text(week.openmetrics())
    for command in (
        "promtool tsdb create-blocks-from --max-block-duration=1000h openmetrics week.txt data",
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1 -keyout "
        "key -out crt",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    web = {
        "tls_server_config": {"cert_file": "crt", "key_file": "key"},
        "basic_auth_users": {"ops": bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()},
    }
    (folder / "web.yaml").write_text(json.dumps(web))
    (folder / "config.yaml").write_text("{}")
    server = Daemon(
        "prometheus-week",
        *("prometheus", f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"),
        *(f"--web.listen-address={address}", f"--web.config.file={folder}/web.yaml"),
    )
    eventually(lambda: "ready to receive web requests" in server.log)

    def advise(*arguments, password="secret", **options):
        until = datetime.fromtimestamp(week.END, UTC).isoformat()
        access = ("--prometheus", f"https://{address}", "--cacert", folder / "crt", "--user", "ops", "--until", until)
        return aliquot("advise", *access, *arguments, env=os.environ | {"ALIQUOT_PASSWORD": password}, **options)

    yield advise
    server.stop()


def read(advise, cluster):
    report = json.loads(advise("--json", "--match", f"cluster={cluster}", "--price", "A100=2").stdout)
    found = {each["workload"].split("/")[1]: each for each in report["workloads"]}
    verdicts = {
        name: tuple(each["suggested"].values())[1:] if each["suggested"] else each["verdict"]
        for name, each in found.items()
    }
    return report, found, verdicts


@pytest.mark.parametrize("cluster", ["plain", "exported"])
def test_slices(advise, cluster):
    report, found, verdicts = read(advise, cluster)
    assert verdicts == {
        "web": (6144, 0, None),
        "spiky": (24064, 0, None),
        "notebook": (1280, 0, None),
        "asr": (16384, 25, "vir05_1c_16g"),
        "vnpu": "keep",
        "full": "at-limit",
        "new": "too-little-data",
        "hidden": "too-little-data",
    }
    assert found["web"]["request"] == "limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 6144, nvidia.com/gpucores: 0}"
    assert (found["web"]["runs"], found["web"]["device_hours"]) == (8, 4 * 168 / 2)
    assert [found["spiky"][f"{key}_memory_mib"] for key in ("peak", "typical")] == [20000, 2000]
    assert [found[name]["idle_device_hours"] for name in ("notebook", "web", "hidden", "vnpu")] == [168, 0, None, None]
    # Compute: 4 x 15 + 11 + 20 + 10 + 10 is two GPUs. The chips: two quarters and a half are one.
    assert [(pool["held"], pool["needed"]) for pool in report["pools"]] == [(3, 1), (4, 2)]
    assert (report["freed_devices"], report["saving_per_month"]) == (4, 2 * 2 * 730)


def test_dcgm_exporter_alone_shows_what_sharing_would_save(advise):
    report, found, verdicts = read(advise, "dcgm")
    assert verdicts == {"api": (8448, 0, None), "nightly": (3840, 0, None), "train": "keep"}
    assert (found["api"]["asked"]["memory_mib"], found["nightly"]["device_hours"]) == (81920, 7)
    assert [(pool["held"], pool["needed_as_asked"], pool["needed"]) for pool in report["pools"]] == [(5, 5, 2)]


def test_a_wrong_password_and_a_label_that_is_not_a_query(advise):
    assert "HTTP 401. Give --user" in advise(password="wrong", status=1).stderr
    assert "No use was found" in advise("--match", 'cluster=x"} or {job!="\\').stdout


def test_the_table_and_the_page(advise, tmp_path):
    shown = advise("--match", "cluster=plain", "--price", "2.50", "--html", tmp_path / "advice.html").stdout
    assert "4 of 7 devices would be free, worth 7,300 a month." in shown
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        url = (tmp_path / "advice.html").as_uri()
        page.goto(url)
        plot = page.locator("tr", has_text="spiky").get_by_role("img", name="peak 20000 MiB")
        widths = [plot.locator(f".{bar}").bounding_box()["width"] for bar in ("asked", "peak", "typical")]
        assert [width / widths[0] for width in widths] == pytest.approx([1, 20000 / 40960, 2000 / 40960], abs=0.01)
        assert asked == [url]
