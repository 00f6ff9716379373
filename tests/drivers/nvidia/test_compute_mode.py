"""GPUs whose compute mode lets only one process use them, or none."""

import json

from tests.lab import python

CONTEXT = """
try:
    start()
    print(0, flush=True)
    sys.stdin.read()
except CudaError as error:
    print(error.args[0], flush=True)
"""
DEVICE_UNAVAILABLE = 46


def report(lab, status):
    devices = json.loads(lab.aliquot("devices", "--json")[0])["devices"]
    checks = json.loads(lab.aliquot("doctor", "--node", "--json", "--host-root", lab.machine.folder, status=status)[0])
    return devices, {check["name"]: check for check in checks["checks"]}


def test_a_second_process_gets_no_context_until_the_first_has_gone(lab):
    lab.machine.set_compute_mode(0, "exclusive_process")
    first = lab.spawn(python(CONTEXT))
    assert (first.hear(), lab.spawn(python(CONTEXT)).hear()) == (0, DEVICE_UNAVAILABLE)
    first.finish()
    assert lab.spawn(python(CONTEXT)).finish()[0] == "0\n"
    lab.machine.set_compute_mode(0, "prohibited")
    assert lab.spawn(python(CONTEXT)).hear() == DEVICE_UNAVAILABLE


def test_an_exclusive_gpu_takes_one_job_at_a_time(new_lab):
    lab = new_lab("2xA100-80GB")
    lab.machine.set_compute_mode(0, "exclusive_process")
    jobs = []
    for _ in range(3):
        jobs.append(lab.start("--memory 1Gi", *python(CONTEXT)))
        assert jobs[-1].hear() == 0
    busy = lab.start("--memory 1Gi --no-wait", "true", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "it takes one job at a time" in busy.finish(75)[1]


def test_devices_and_the_doctor_give_the_reason(new_lab):
    lab = new_lab("2xA100-80GB")
    lab.machine.set_compute_mode(0, "exclusive_process")
    (exclusive, usual), checks = report(lab, status=0)
    assert [(d["healthy"], d["slots"]) for d in (exclusive, usual)] == [(True, 1), (True, 10)]
    assert "EXCLUSIVE_PROCESS" in exclusive["notes"][0]
    assert checks["compute mode"]["status"] == "warning"
    assert "GPU 0 is in EXCLUSIVE_PROCESS" in checks["compute mode"]["detail"]

    lab.machine.set_compute_mode(0, "prohibited")
    (prohibited, _), checks = report(lab, status=1)
    assert not prohibited["healthy"]
    assert "PROHIBITED" in prohibited["notes"][0]
    assert "PROHIBITED" in checks["devices"]["detail"]
