"""One release's life, in order. It takes the hand-started Aliquot's place, so conftest.py runs this file last."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
import yaml

from aliquot.kube.objects.device_hold import HOLD_ANNOTATION
from aliquot.kube.objects.hand_off import uses_dra
from aliquot.kube.webhook import certificates
from aliquot.kube.webhook.old_agents import MOUNTS_COUNTERS_LABEL
from aliquot.model.device import CORDON_ANNOTATION
from aliquot.selftest.comparison.file import parse_recording
from aliquot.selftest.names import CHECKS
from aliquot.selftest.nvidia.recording.rows import BusyProcesses
from aliquot.support.native import LIMITER
from tests.cluster import chart_images, cuda_pod, images, nvidia_toolkit, services
from tests.cluster.ascend_node import DRIVER_LIBRARY
from tests.cluster.cluster import PODS
from tests.cluster.control_plane import RefusedError, kubectl, write_json
from tests.cluster.daemon import Daemon
from tests.cluster.over_asker import AUTO, backfilled
from tests.cluster.sandbox import WORK
from tests.cluster.worker import NODE
from tests.helpers import ROOT, aliquot, eventually, gpu, npu, pod

CHART, NAMESPACE = ROOT / "deploy/chart", "accelerators"
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/aliquot-scheduler"
ON_NODE = Path("/var/lib/slices")
PARTS = ("scheduler", "agent", "exporter")
JOBS = ("guide-910b", "gpu-job")


def helm(*arguments):
    command = ["helm", f"--kubeconfig={WORK}/admin.kubeconfig", f"--namespace={NAMESPACE}", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr + kubectl("describe", "pods", "-n", NAMESPACE)
    return result.stdout


def simulated_drivers(machine):
    """Values for drivers in each vendor's layout. A simulated one finds its machine in a file beside itself."""
    nvidia, dcgm, ascend = WORK / "nvidia", WORK / "dcgm", WORK / "ascend/lib64/driver"
    layout = {
        nvidia: ["libnvidia-ml.so.1", "libcuda.so.1"],
        dcgm: ["libdcgm.so.4", "libnvperf_dcgm_host.so"],  # Its packages are installed apart from the driver.
        ascend: ["libdcmi.so"],
    }
    for folder, names in layout.items():
        folder.mkdir(parents=True)
        for name in names:
            shutil.copy(machine.libraries / name, folder)
    (ascend / "machine").symlink_to("/drivers/nvidia/machine")
    mounted = {
        "extraVolumes": [{"name": "machine", "hostPath": {"path": str(machine.libraries / "machine")}}],
        "extraVolumeMounts": [{"name": "machine", "mountPath": "/drivers/nvidia/machine"}],
    }
    drivers = {"ascendDir": str(WORK / "ascend"), "nvidiaLibraryDirs": ["/absent", str(nvidia), str(dcgm)]}
    return {"drivers": drivers, "agent": mounted, "exporter": mounted | {"intervalMs": 500}}


@pytest.fixture(scope="module")
def release(installed):
    for daemon in (installed.kube_scheduler, installed.scheduler, installed.agent):
        daemon.stop(signal.SIGTERM)
    roles = [f"{kind}/aliquot-{part}" for kind in ("clusterrole", "clusterrolebinding") for part in PARTS]
    every_policy = kubectl("get", "validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name")
    policies = [name for name in every_policy.split() if "/aliquot-" in name]
    kubectl("delete", "--ignore-not-found", "-n", "aliquot-system", "configmap,role,rolebinding", "aliquot-autoscaling")
    kubectl("delete", "--ignore-not-found", "mutatingwebhookconfiguration/aliquot", *roles, *policies)
    node = {"labels": {"accelerator": "huawei-Ascend"}, "annotations": {"aliquot.io/devices": None}}
    installed.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": node})

    # As SELinux labels a new folder there. This kernel only stores the label.
    ON_NODE.mkdir()
    os.setxattr(ON_NODE, "security.selinux", b"system_u:object_r:var_lib_t:s0\0")

    services.start()
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    chart_images.load(version, installed.admin.get("/version")["gitVersion"].partition("-")[0])
    values = simulated_drivers(installed.machine) | {
        "image": {"repository": chart_images.ALIQUOT},
        "kubeScheduler": {"image": {"repository": chart_images.KUBE_SCHEDULER}},
        "nodes": {"limiterDir": str(ON_NODE)},
        "runtimeClasses": {"ascend": {"name": "ascend"}, "nvidia": {"name": "gpus", "create": True, "handler": "gpus"}},
    }
    helm("install", "aliquot", CHART, "--create-namespace", "--values", write_json("values.json", values))
    services.serve(installed.admin, NAMESPACE, "aliquot-scheduler", "webhook")
    wait_until_up(installed)
    return installed


def own_pods(cluster):
    found = cluster.admin.get(f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in found}


def dry_run(cluster):
    return cluster.admin.post(f"{PODS}?dryRun=All", cluster.runnable(pod(gpu(mem=1000))))


def wait_until_up(cluster):
    try:
        kubectl("rollout", "status", "-n", NAMESPACE, "deployments,daemonsets", "--timeout=120s")
    except AssertionError:
        selected = ("-n", NAMESPACE, "-l", "app.kubernetes.io/name=aliquot")
        pytest.fail(
            kubectl("describe", "pods", *selected) + kubectl("logs", "--all-containers", "--ignore-errors", *selected)
        )
    eventually(lambda: dry_run(cluster), ignoring=RefusedError)
    cluster.wait_for_plugins()


def running_jobs(cluster):
    states = [cluster.pod(name)["status"]["containerStatuses"][0] for name in JOBS]
    assert all("running" in state["state"] and not state["restartCount"] for state in states)
    assert "libaliquot-limiter" in kubectl("exec", "gpu-job", "--", "cat", "/etc/ld.so.preload")
    return [state["containerID"] for state in states], cluster.chips["910B3"].vnpus()


@pytest.fixture(scope="module")
def jobs(release):
    guide = yaml.safe_load((ROOT / "examples/pods/ascend-910b.yaml").read_text())
    guide["spec"]["containers"][0]["image"] = images.PLAIN
    release.admin.post(PODS, guide)
    release.create("gpu-job", gpu(mem=3000))
    eventually(lambda: all(release.pod(name)["status"]["phase"] == "Running" for name in JOBS))
    return running_jobs(release)


def test_the_guides_pod_runs_under_the_charts_own_pods_and_accounts(release, jobs):
    assert "ASCEND_VNPU_SPECS=vir05_1c_16g" in eventually(lambda: release.log("guide-910b"))
    accounts = {part: each["spec"]["serviceAccountName"] for part, each in own_pods(release).items()}
    assert accounts == {part: f"aliquot-{part}" for part in PARTS}
    for part in PARTS:
        log = kubectl("logs", "-n", NAMESPACE, "--all-containers", own_pods(release)[part]["metadata"]["name"])
        assert "Traceback" not in log
        assert "forbidden" not in log


def test_a_pod_gets_its_vnpu_and_the_driver_and_the_vnpu_goes_with_it(release):
    chip = release.chips["310P"]
    release.create("brief", npu("310P", memory=12288))
    seen = release.seen_by("brief")
    [(vnpu_id, template)] = chip.vnpus().items()
    assert (template, seen["dev"]) == ("vir04", [f"davinci{vnpu_id}"])
    eventually(lambda: release.pod("brief")["status"]["phase"] == "Running")
    assert kubectl("exec", "brief", "--", "ls", DRIVER_LIBRARY).strip() == str(DRIVER_LIBRARY)
    release.delete("brief")
    eventually(lambda: not chip.vnpus())
    assert "-f vir04" not in Path("/etc/vnpu.cfg").read_text()


def test_the_agents_pod_destroys_a_leaked_vnpu_and_keeps_it_from_returning_at_boot(release, jobs):
    chip, at_boot = release.chips["310P"], Path("/etc/vnpu.cfg")
    assert "-f vir05_1c_16g" in at_boot.read_text()
    chip.create("vir02")
    eventually(lambda: not chip.vnpus())
    assert "-f vir02" not in at_boot.read_text()
    assert "-f vir05_1c_16g" in at_boot.read_text()


def test_in_the_agents_pod_dcmi_finds_out_that_the_node_is_a_virtual_machine(release, jobs):
    in_agent = ("exec", "-n", NAMESPACE, own_pods(release)["agent"]["metadata"]["name"], "--")
    release.machine.set_ascend_host(virtual_machine=True)
    try:
        devices = json.loads(kubectl(*in_agent, "aliquot", "devices", "--json"))["devices"]
    finally:
        release.machine.set_ascend_host()
    assert [device["kind"] for device in devices if device["whole_only"]] == ["Ascend910B3"]
    # The image hands the question to the node's own program, whatever that answers here.
    on_node = subprocess.run("/usr/bin/systemd-detect-virt -v; echo $?", shell=True, capture_output=True, text=True)
    assert kubectl(*in_agent, "sh", "-c", "/usr/bin/systemd-detect-virt -v; echo $?") == on_node.stdout


def test_whatever_a_pod_mounts_from_the_limiters_folder_is_labelled_for_containers(release, jobs):
    id = release.pod("gpu-job")["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    info = subprocess.run(["ctr", "-n", "k8s.io", "containers", "info", id], check=True, capture_output=True).stdout
    sources = [Path(mount["source"]) for mount in json.loads(info)["Spec"]["mounts"]]
    ours = [source for source in sources if source.is_relative_to(ON_NODE)]
    assert {ON_NODE / LIMITER, ON_NODE / "ld.so.preload"} < set(ours)
    labels = {os.getxattr(path, "security.selinux") for path in (ON_NODE, *ours)}
    assert labels == {b"system_u:object_r:container_file_t:s0\0"}


def test_doctor_and_status_find_the_charts_settings(release, jobs):
    admin = ("--json", "--kubeconfig", WORK / "admin.kubeconfig")
    checks = {check["name"]: check for check in json.loads(aliquot("doctor", *admin).stdout)["checks"]}
    assert (checks["RuntimeClass"]["detail"], checks["Aliquot's pods"]["detail"]) == ("gpus, ascend", "4 are ready")
    (node,) = json.loads(aliquot("status", *admin).stdout)["nodes"]
    assert {piece["pod"] for device in node["devices"] for piece in device["slices"]} == set(JOBS)
    command = re.search(r"AGENT_POD (-- .*)", helm("get", "notes", "aliquot"))[1].split()
    said = kubectl("exec", "-n", NAMESPACE, own_pods(release)["agent"]["metadata"]["name"], *command)
    assert re.search(r"ok +Ascend driver", said)


def test_the_selftest_runs_in_the_agents_pod_on_the_devices_that_no_pod_has(release, jobs):
    agent = own_pods(release)["agent"]["metadata"]["name"]
    command = re.search(r"AGENT_POD (-- aliquot selftest .*)", helm("get", "notes", "aliquot"))[1].split()
    command += ["--json", "--duration=30s", "--out=/tmp/driver.jsonl"]
    # Not the parts that take long. This one has four CUDA processes at once, which is the most that any has.
    names = [name for name in CHECKS if name != "resize-cap" and not name.startswith("soft-")]
    command += [f"--only={name}" for name in (*names, "samples")]
    admin = f"--kubeconfig={WORK}/admin.kubeconfig"
    result = subprocess.run(
        ["kubectl", admin, "exec", "-n", NAMESPACE, agent, *command], capture_output=True, text=True
    )
    assert result.stdout, result.stderr
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}

    (granted,) = release.grant("gpu-job")
    assert f"testing GPU {1 - granted['index']}: " in result.stderr
    certain = ("memory-limit", "memory-figures", "resize-memory", "ascend-discovery")
    assert [checks[name]["status"] for name in certain] == ["pass"] * 4
    # Side by side they are too noisy to pass in so short a run, but they must not fail.
    assert checks["compute-figures"]["status"] == "skip", checks["compute-figures"]
    assert re.search(r"% idle; .* side by side, .* as the exporter reads them", checks["compute-figures"]["detail"])
    # On a busy machine a job can fall short of its cap, and then its check fails.
    shares = re.findall(r"cap (\d+) got ([\d.]+)%", result.stdout)
    assert [int(cap) / 2 < float(share) < int(cap) + 5 for cap, share in shares] == [True] * 4, shares
    assert "it is granted to pod default/guide-910b" in checks["ascend-templates"]["detail"]
    assert "an Ascend310P took 7 vir01" in checks["ascend-templates"]["detail"]

    recording = parse_recording(kubectl("exec", "-n", NAMESPACE, agent, "--", "cat", "/tmp/driver.jsonl").encode())
    four = recording.all(BusyProcesses)[-1]
    assert len({*four.own_pids, *four.listed_pids} - {None}) == 8  # NVML's ids are the host's.
    assert not {CORDON_ANNOTATION, HOLD_ANNOTATION} & release.node()["metadata"]["annotations"].keys()
    assert own_pods(release)["agent"]["status"]["containerStatuses"][0]["restartCount"] == 0
    assert running_jobs(release) == jobs


def scraped(cluster, family):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{own_pods(cluster)['exporter']['status']['podIP']}:9400/metrics"
    return [line for line in opener.open(url).read().decode().splitlines() if line.startswith(family + "{")]


def test_the_exporter_names_both_vendors_slices(release, jobs):
    def named():
        limits = scraped(release, "aliquot_slice_memory_limit_bytes")
        return all(any(f'pod="{name}"' in line for line in limits) for name in JOBS)

    eventually(named)


def test_the_exporter_profiles_a100s_with_the_nodes_dcgm(release):
    eventually(lambda: len(scraped(release, "DCGM_FI_PROF_SM_ACTIVE")) == 2)


def test_the_scheduler_may_read_no_other_secret(release):
    def may(verb, name):
        asked = {"namespace": NAMESPACE, "verb": verb, "resource": "secrets", "name": name}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:aliquot-scheduler", "resourceAttributes": asked}
        return release.admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    assert (may("get", "aliquot-scheduler"), may("get", "other"), may("list", "")) == (True, False, False)


def test_an_ageing_certificate_is_renewed_and_helm_test_runs_a_slice_of_each_vendor(release):
    old = certificates.issue(f"aliquot-scheduler.{NAMESPACE}.svc", datetime.now(UTC) - timedelta(days=300))
    aged = release.admin.patch(SECRET, {"data": msgspec.to_builtins(old)})["data"]

    report = helm("test", "aliquot", "--timeout=60s")
    assert report.count("Succeeded") == 2

    def renewed():
        dry_run(release)  # Admission never fails meanwhile.
        data = release.admin.get(SECRET)["data"]
        bundles = {hook["clientConfig"]["caBundle"] for hook in release.admin.get(certificates.WEBHOOKS)["webhooks"]}
        return data != aged and bundles == {data["ca.crt"]} and data

    assert base64.b64decode(eventually(renewed)["ca.crt"]).count(b"BEGIN CERTIFICATE") == 2


def test_device_pods_get_an_emptydir_only_while_an_agents_pod_lacks_the_charts_mark(release):
    def gets_an_emptydir():
        return any("emptyDir" in volume for volume in dry_run(release)["spec"]["volumes"])

    label = ("label", "pod", "-n", NAMESPACE, own_pods(release)["agent"]["metadata"]["name"])
    eventually(lambda: not gets_an_emptydir())
    kubectl(*label, f"{MOUNTS_COUNTERS_LABEL}-")
    eventually(gets_an_emptydir)
    kubectl(*label, f"{MOUNTS_COUNTERS_LABEL}=true")
    eventually(lambda: not gets_an_emptydir())


def test_right_sizing_cuts_a_running_pod_and_a_new_one_and_then_stays_installed(release, tmp_path):
    device = release.device("nvidia")
    limits, annotations = gpu(mem=20480, cores=45), AUTO | {"nvidia.com/use-gpuuuid": device["id"]}
    release.create("serve-0", limits, annotations=annotations)
    prometheus, address = backfilled(tmp_path, device, host=services.API_ADDRESS)

    def memory_at_admission():
        manifest = release.runnable(pod(limits, name="serve-1", annotations=annotations))
        stored = release.admin.post(f"{PODS}?dryRun=All", manifest)
        return stored["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"]

    try:
        values = (f"prometheusUrl=http://{address}", "enabled=true", "window=3h", "minHours=1", "interval=2s")
        helm("upgrade", "aliquot", CHART, "--reuse-values", *(f"--set=rightsize.{value}" for value in values))
        eventually(lambda: release.grant("serve-0")[0]["memory_mib"] == 3840, 120)
        eventually(lambda: memory_at_admission() == "3840")
    finally:
        prometheus.stop()
        release.delete("serve-0")
    controller = own_pods(release)["rightsize"]
    logs = ("logs", "-n", NAMESPACE, controller["metadata"]["name"])
    assert controller["spec"]["serviceAccountName"] == "aliquot-rightsize"
    eventually(lambda: "default/serve/main: cut to 3840 MiB and 45%" in kubectl(*logs))
    assert not re.search("Traceback|forbidden", kubectl(*logs))


def enforce_as_aks_does(cluster):
    """Its admissions enforcer adds to each webhook's selector, and so becomes that field's manager."""
    configuration = cluster.admin.get(certificates.WEBHOOKS)
    if configuration["metadata"].get("annotations", {}).get("admissions.enforcer/disabled") == "true":
        return
    not_aks = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    for hook in configuration["webhooks"]:
        hook["namespaceSelector"]["matchExpressions"].append(not_aks)
    cluster.admin.patch(f"{certificates.WEBHOOKS}?fieldManager=admissionsenforcer", configuration)


def test_an_upgrade_replaces_our_pods_and_leaves_jobs_and_the_certificate_alone(release, jobs):
    enforce_as_aks_does(release)
    before, secret, limiter = own_pods(release), release.admin.get(SECRET)["data"], (ON_NODE / LIMITER).stat().st_ino
    helm("upgrade", "aliquot", CHART, "--reuse-values", "--set", "config.nvidia.deviceSplitCount=4")
    wait_until_up(release)
    eventually(lambda: release.device("nvidia")["slots"] == 4)

    assert all(own_pods(release)[part]["metadata"]["uid"] != before[part]["metadata"]["uid"] for part in PARTS[:2])
    assert release.admin.get(SECRET)["data"] == secret
    assert (ON_NODE / LIMITER).stat().st_ino != limiter
    assert "default/serve/main" in kubectl("get", "-n", NAMESPACE, "configmap/aliquot-rightsize", "-o", "json")
    assert running_jobs(release) == jobs


def test_by_default_a_pod_gets_its_gpu_and_limits_under_a_packaged_toolkit_and_under_the_operator(release, jobs):
    image = own_pods(release)["agent"]["spec"]["containers"][0]["image"]
    uuid = release.inventory()[1]["id"]
    its_own = {"files": ["/dev/nvidia0"], "count": 1, "uuid": uuid}
    its_limits = {"total_mib": 3000, "fits": [True, False], "cores": 30}

    def upgrade():
        defaults = "runtimeClasses.nvidia.name=,runtimeClasses.nvidia.create=false"
        helm("upgrade", "aliquot", CHART, "--reuse-values", "--set", defaults, "--set", "agent.intervalSeconds=1")
        wait_until_up(release)

    def run(name):
        given = cuda_pod.create(release, name, image, uuid)["spec"].get("runtimeClassName")
        seen = cuda_pod.seen_by(release, name)
        variable = seen.pop("variable")
        assert seen == its_own | its_limits
        return given, variable

    kubectl("delete", "runtimeclass", "nvidia-cdi")
    upgrade()
    release.set_up_toolkit(nvidia_toolkit.PACKAGED)
    assert run("packaged") in ((None, "void"), (None, uuid))  # Toolkits before 1.18 leave the variable.

    # The Operator arrives after Aliquot. Until the next upgrade, pods wait and say why.
    release.admin.post("/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia-cdi"}, "handler": "nvidia"})
    release.set_up_toolkit(nvidia_toolkit.OPERATOR_25_10)
    cuda_pod.create(release, "early", image, uuid)
    assert "runtimeClasses.nvidia.name=nvidia" in release.pending_reason("early")
    release.delete("early")

    upgrade()
    assert run("operator") == ("nvidia", "void")
    agent = own_pods(release)["agent"]["metadata"]["name"]
    doctor = ("aliquot", "doctor", "--node", "--config", "/etc/aliquot/device-config.yaml")
    assert re.search(r"ok +NVIDIA runtime +the GPU Operator's", kubectl("exec", "-n", NAMESPACE, agent, "--", *doctor))
    assert running_jobs(release) == jobs


def test_with_dra_turned_on_pods_get_their_devices_through_cdi_and_running_jobs_go_on(release, jobs):
    options = (f"--kubeconfig={WORK}/admin.kubeconfig", "--leader-elect=false", "--secure-port=0")
    Daemon("claim-controller", "kube-controller-manager", *options, "--controllers=resourceclaim-controller")
    helm("upgrade", "aliquot", CHART, "--reuse-values", "--set", "dra.enabled=true")
    wait_until_up(release)
    eventually(lambda: uses_dra(release.node()["metadata"]["annotations"]))
    eventually(lambda: dry_run(release)["spec"].get("resourceClaims"), ignoring=RefusedError)

    image = own_pods(release)["agent"]["spec"]["containers"][0]["image"]
    uuid = release.inventory()[1]["id"]
    assert "runtimeClassName" not in cuda_pod.create(release, "claimed", image, uuid)["spec"]
    seen = cuda_pod.seen_by(release, "claimed")
    assert (seen["files"], seen["uuid"], seen["total_mib"], seen["fits"]) == (
        ["/dev/nvidia0"],
        uuid,
        3000,
        [True, False],
    )

    said = aliquot("doctor", "--run-pods", "--kubeconfig", WORK / "admin.kubeconfig").stdout
    assert {"DRA API", "DeviceClasses", "DRA scheduler", "CDI"} < set(re.findall(r"(?m)^ok +(.+?)  ", said)), said
    assert helm("test", "aliquot", "--timeout=120s").count("Succeeded") == 2

    # kube-scheduler allocates other drivers' claims with the rights of Kubernetes' own role.
    scheduler = f"--as=system:serviceaccount:{NAMESPACE}:aliquot-scheduler"
    for asked in ("watch resourceslices", "watch deviceclasses", "update resourceclaims --subresource=status"):
        assert kubectl("auth", "can-i", "-A", scheduler, *asked.split()).strip() == "yes"
    eventually(lambda: not json.loads(kubectl("get", "resourceclaims", "-A", "-o", "json"))["items"])
    assert running_jobs(release) == jobs


def test_with_the_webhook_down_only_device_pods_are_refused(release):
    kubectl("scale", "-n", NAMESPACE, "deployment/aliquot-scheduler", "--replicas=0")
    eventually(lambda: "scheduler" not in own_pods(release))
    with pytest.raises(RefusedError, match=r"devices\.aliquot\.io"):
        dry_run(release)
    release.create("plain")
    eventually(lambda: release.pod("plain")["status"]["phase"] == "Running")


def test_an_uninstall_leaves_jobs_running_and_the_limiter_on_the_node(release, jobs):
    helm("uninstall", "aliquot")
    eventually(lambda: not own_pods(release))
    kinds = "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingadmissionpolicies,runtimeclasses"
    kinds += ",deviceclasses"
    assert not json.loads(kubectl("get", kinds, "-l", "app.kubernetes.io/name=aliquot", "-o", "json"))["items"]
    assert (ON_NODE / LIMITER).exists()
    assert running_jobs(release) == jobs


def test_the_rendered_manifest_is_accepted_without_helm(release):
    applied = kubectl("apply", "--dry-run=server", "-f", ROOT / "deploy/aliquot.yaml")
    assert "deployment.apps/aliquot-scheduler created" in applied


def test_with_nothing_installed_doctor_says_so(release):
    kubectl("label", "node", NODE, "accelerator-")
    release.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"annotations": {"aliquot.io/devices": None}}})
    said = aliquot("doctor", "--kubeconfig", WORK / "admin.kubeconfig", status=1).stdout
    assert set(re.findall(r"(?m)^failed +(\w+)", said)) == {"node", "webhook", "admission"}
    release.admin.post(
        PODS,
        pod(
            name="e", labels={f"app.kubernetes.io/{k}": v for k, v in (("name", "aliquot"), ("component", "exporter"))}
        ),
    )
    said = aliquot("doctor", "--kubeconfig", WORK / "admin.kubeconfig", status=1).stdout
    assert ("only monitoring is installed" in said, re.findall(r"(?m)^failed +(\w+)", said)) == (True, ["Aliquot"])
