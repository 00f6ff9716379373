import json
import os
import re
import signal
from pathlib import Path

import pytest

from aliquot.drivers.procfs import user_name
from tests.exporter import OPENER, start_exporter
from tests.helpers import aliquot, outside_data
from tests.lab import python

MIB = 2**20
USED, LIMIT = "aliquot_slice_memory_used_bytes", "aliquot_slice_memory_limit_bytes"
BUSY, CAP = "aliquot_slice_compute_used_ratio", "aliquot_slice_compute_limit_ratio"
CONTEXT_MIB = 32 + 2 * 108


def holding(mib, busy=False):
    work = "burn = burner()\nwhile True: burn(2_000_000); cu.cuCtxSynchronize()" if busy else "pause()"
    return python(f"start(); allocate({mib}); tell(0)\n{work}")


def test_capped_slices_have_true_figures_though_the_drivers_samples_are_a_lottery(lab):
    """From a second's six samples alone, the first job's figure could only be 0.13 or 0.27."""
    lab.machine.set_samples("lottery")
    exporter = start_exporter(lab, interval_ms=1000)
    work = python("start(); burn = burner(); tell(0)\nwhile True: burn(10_000_000)")
    for cores in (20, 60):
        lab.start(f"--memory 2Gi --cores {cores}", *work).hear()
    true_ones = set()

    def has_been_true_thrice(now):
        figures = [now.value(BUSY, job_id=job) for job in "12"]
        if None not in figures and figures == pytest.approx([0.2, 0.6], abs=0.03):
            true_ones.add(now.value("aliquot_samples_total"))
        return len(true_ones) == 3

    exporter.until(has_been_true_thrice)


def test_sharers_get_their_own_figures_and_their_series_end_with_them(lab):
    exporter = start_exporter(lab, interval_ms=500)
    assert "container" not in exporter.scrape().one("DCGM_FI_DEV_FB_USED").labels
    idle = lab.start("--memory 4Gi", *holding(1000))
    idle.hear()
    alone = exporter.fresh().one("DCGM_FI_DEV_FB_USED").labels
    assert (alone["user"], alone["job_id"]) == (user_name(os.getuid()), "1")

    busy, stranger = lab.start("--memory 8Gi --cores 30", *holding(2000, busy=True)), lab.spawn(holding(500))
    busy.hear(), stranger.hear()
    exporter.fresh()
    now = exporter.until(lambda now: 0.2 < now.value(BUSY, job_id="2") < 0.4)
    assert [now.value(USED, job_id=job) / MIB - CONTEXT_MIB for job in "12"] == [1000, 2000]
    assert [now.value(LIMIT, job_id=job) / MIB for job in "12"] == [4096, 8192]
    assert [now.value(BUSY, job_id="1"), now.value(CAP, job_id="1"), now.value(CAP, job_id="2")] == [0, None, 0.3]
    device = now.one("DCGM_FI_DEV_FB_USED")
    assert (device.labels["container"], device.labels.get("job_id")) == ("(shared)", None)
    assert sum(s.value for s in now.all(USED) + now.all("aliquot_unowned_memory_used_bytes")) == device.value * MIB
    snapshot = json.load(OPENER.open(f"{exporter.url}/api/v1/snapshot"))
    assert [use["memory_limit_bytes"] / MIB for use in snapshot["devices"][0]["slices"]] == [4096, 8192]

    idle.finish()
    assert 'job_id="1"' not in exporter.fresh().text


def test_a_job_inside_a_slurm_job_is_counted_once(lab, tmp_path):
    (tmp_path / "0").write_text("77")
    lab.start("--memory 4Gi --cores 30", *holding(1000), env={"SLURM_JOB_ID": "77"}).hear()
    now = start_exporter(lab, "--hpc-job-mapping-dir", tmp_path).fresh()
    assert (now.one(USED).labels["hpc_job"], now.value(USED) / MIB, now.value(CAP)) == ("77", 1000 + CONTEXT_MIB, 1)
    assert now.one("DCGM_FI_DEV_FB_USED").labels["hpc_job"] == "77"


def test_a_line_is_as_dcgm_exporter_writes_it(new_lab, tmp_path):
    counters = tmp_path / "counters.csv"
    counters.write_text(
        "DCGM_FI_DEV_POWER_USAGE, gauge, Watts \\ hour\nDCGM_FI_DEV_FB_TOTAL,counter,\nDCGM_FI_DRIVER_VERSION, label,\n"
    )
    lab = new_lab("2xA100-80GB")
    text = start_exporter(lab, "-f", counters, env={"NODE_NAME": "node-1"}).scrape().text
    labels = (
        r'\{gpu="1",UUID="GPU-[-0-9a-f]{36}",pci_bus_id="00000000:[0-9A-F]{2}:00\.0",device="nvidia1",'
        r'modelName="NVIDIA A100[^"]+",Hostname="node-1",DCGM_FI_DRIVER_VERSION="[\d.]+"\}'
    )
    assert "# HELP DCGM_FI_DEV_POWER_USAGE Watts \\\\ hour\n# TYPE DCGM_FI_DEV_POWER_USAGE gauge\n" in text
    assert re.search(rf"\nDCGM_FI_DEV_POWER_USAGE{labels} \d+\.\d{{6}}\n", text)
    assert re.search(rf"\nDCGM_FI_DEV_FB_TOTAL{labels} 81920\n", text)

    # Go's forms of flags, and variables. A flag wins over its variable.
    variables = {"DCGM_EXPORTER_COLLECTORS": str(counters), "DCGM_EXPORTER_NO_HOSTNAME": "true"}
    flags = ("-o=true", "-rbmn", "-devices", "g:1", "--kubernetes=false", "--kubernetes-gpu-id-type=device-name")
    now = start_exporter(lab, *flags, env=variables | {"DCGM_EXPORTER_KUBERNETES": "1"}).scrape()
    old = now.one("DCGM_FI_DEV_FB_TOTAL").labels
    assert (old["gpu"], old["uuid"][:4], "Hostname" in old, " " in old["modelName"]) == ("1", "GPU-", False, False)
    assert not now.down()


def test_every_field_of_the_real_files_has_a_figure_or_a_reason(lab, tmp_path):
    files = outside_data("monitoring/counters").glob("*.csv")
    text = "\n".join(path.read_text() for path in files)
    counters = tmp_path / "all.csv"
    counters.write_text(re.sub(r"(?m)^# *(DCGM_\w+ *,)", r"\1", text))
    names = set(re.findall(r"(?im)^(dcgm_\w+) *, *(?:gauge|counter)", counters.read_text()))
    now = start_exporter(lab, "-f", counters).until(lambda now: now.all("DCGM_FI_PROF_SM_ACTIVE"))
    assert len(names) > 70
    assert [name for name in names if bool(now.all(name)) == bool(now.why_missing(name))] == []


def test_an_edit_is_picked_up_and_a_bad_one_keeps_the_last_good_file(lab, tmp_path):
    counters = tmp_path / "counters.csv"
    counters.write_text("DCGM_FI_DEV_GPU_TEMP, gauge, Heat.")
    exporter = start_exporter(lab, "-f", counters)
    assert exporter.scrape().all("DCGM_FI_DEV_GPU_TEMP")
    for name in ("DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_DEV_GPU_TEMP") * 2:  # The engine ends, and starts again.
        counters.write_text(f"{name}, gauge,")
        exporter.until(lambda now, name=name: now.all(name))
    counters.write_text("dcgm_sm_clock, gauge, Clock.")
    assert not exporter.until(lambda now: now.all("dcgm_sm_clock")).all("DCGM_FI_DEV_GPU_TEMP")
    counters.write_text("dcgm_sm_clock, gauge, Clock.\nDCGM_FI_DEV_GPU_TMEP, gauge, Heat.")
    now = exporter.fresh()
    assert (now.down(), len(now.all("dcgm_sm_clock"))) == ({"counters-file"}, 1)
    exporter.process.send_signal(signal.SIGHUP)
    exporter.process.terminate()
    message = f"{counters}: line 2: 'DCGM_FI_DEV_GPU_TMEP' is not a DCGM field. Did you mean DCGM_FI_DEV_GPU_TEMP?"
    assert exporter.process.finish()[1].count(message) == 1
    assert message in aliquot("exporter", "-a", "127.0.0.1:9", "-f", counters, status=2).stderr


@pytest.mark.parametrize(
    "flags", [["-d", "x"], ["-d", "g:3-1"], ["-c", "0"], ["-k=maybe"], ["-f", "/no/such"], ["-a", "9400"]]
)
def test_a_bad_flag_is_named(flags):
    error = aliquot("exporter", "-a", "127.0.0.1:9", *flags, status=2).stderr
    assert flags[0].lstrip("-") in error or flags[1] in error


def test_mig_instances_are_reported_with_their_own_owners(new_lab, tmp_path):
    lab = new_lab("2xH100-80GB")
    small, large = lab.machine.add_instance(0, "1g.10gb"), lab.machine.add_instance(0, "3g.40gb")
    (tmp_path / f"0.{large}").write_text("77\n")
    now = start_exporter(lab, "--hpc-job-mapping-dir", tmp_path).until(lambda now: now.all("DCGM_FI_PROF_SM_ACTIVE"))
    for name in ("DCGM_FI_DEV_FB_FREE", "DCGM_FI_PROF_SM_ACTIVE"):
        seen = {tuple(map(s.labels.get, ("gpu", "GPU_I_ID", "GPU_I_PROFILE", "hpc_job"))) for s in now.all(name)}
        assert seen == {("0", str(small), "1g.10gb", None), ("0", str(large), "3g.40gb", "77"), ("1", None, None, None)}
    assert now.value(LIMIT, GPU_I_PROFILE="3g.40gb") == pytest.approx(40 * 1024 * MIB, rel=0.03)
    assert now.value(CAP, job_id="77") == pytest.approx(3 / 7, abs=0.03)
    assert "GPU_I_ID" not in now.one("DCGM_FI_DEV_POWER_USAGE", gpu="0").labels
    assert now.why_missing("DCGM_FI_DEV_GPU_UTIL", gpu="0") == {"not_supported"}


def test_ascend_has_npu_exporters_names_and_labels(new_lab):
    theirs = (outside_data("monitoring/metrics") / "npu-exporter-testdata.prom").read_text()
    now = start_exporter(new_lab("1xAscend910B3")).scrape()
    for key in ("name", "utilization", "hbm_used_memory", "hbm_total_memory", "temperature", "power", "health_status"):
        labels = re.findall(r'(\w+)="', re.search(rf"\nnpu_chip_info_{key}\{{(.*)\}}", theirs)[1])
        assert now.one(f"npu_chip_info_{key}").labels.keys() == {*labels, "Hostname"}
    assert (now.value("machine_npu_nums"), now.value("npu_chip_info_hbm_total_memory", id="2")) == (1, 65536)
    assert not now.down()


def test_slices_only_gives_no_other_exporters_family_and_names_stay_text(new_lab, tmp_path):
    lab = new_lab("1xA100-80GB,1xAscend310P")
    host, job = 'a"b\\c\n<i>d</i>', '1"} 9 #<b>\\'
    (tmp_path / "0").write_bytes(f"\ufeff{job}\r\n\r\n2\r\n".encode())
    now = start_exporter(lab, "--slices-only", "--hpc-job-mapping-dir", tmp_path, env={"NODE_NAME": host}).scrape()
    assert {sample.name.split("_")[0] for sample in now.samples} == {"aliquot"}
    assert {(s.labels["Hostname"], s.labels["job_id"]) for s in now.all(USED)} == {(host, job), (host, "2")}
    assert not now.all("aliquot_source_up", source="dcgm")


def test_hamis_names_are_given_on_request(lab):
    lab.start("--memory 4Gi", *holding(1000)).hear()
    plain, current, both = (
        start_exporter(lab, *flags, env={"NODE_NAME": "node-1"}).scrape()
        for flags in ((), ("--hami-metrics",), ("--hami-legacy-metrics",))
    )
    assert ("hami_" in plain.text, "HostGPU" in current.text) == (False, False)
    assert "hami_vgpu" not in both.text  # A job is no container.
    device = both.one("DCGM_FI_DEV_FB_USED")
    values = ("node-1", "0", device.labels["UUID"], f"NVIDIA-{device.labels['modelName']}", "vGPU")
    for scraped, name, labels in (
        (current, "hami_host_gpu_memory_used_bytes", "node device_index device_uuid device_type zone"),
        (both, "HostGPUMemoryUsage", "nodeid deviceidx deviceuuid devicetype zone"),
    ):
        assert scraped.one(name)[1:3] == (dict(zip(labels.split(), values, strict=True)), device.value * MIB)


def test_the_exporter_of_a_plain_machine_loads_no_numpy_or_grpc(lab):
    exporter = start_exporter(lab)
    assert exporter.fresh().all("DCGM_FI_DEV_FB_USED")
    mapped = Path(f"/proc/{exporter.process.pid}/maps").read_text()
    assert "/msgspec/" in mapped
    assert not re.findall(r"/(numpy|grpc|highspy)/", mapped)
