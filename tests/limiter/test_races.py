import itertools
import json
import platform
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.structs import replace

from aliquot.drivers.limiter import deny_wishes, make_resizable, read_wishes, set_limits
from aliquot.model.grant import Slice, encode_slices
from aliquot.model.resize import ResizeRefusedError
from aliquot.support.native import COUNTERS_FILE, LIMITER
from examples.burn import PTX
from tests.helpers import ROOT
from tests.lab import ON_HARDWARE
from tests.limiter.building import build
from tests.limiter.deep_libraries import complaints
from tests.limiter.folders import new_board
from tests.limiter.vendors import CANN_9_1, NVIDIA, on, slices_of

PROGRAM = {"BURN_PTX": PTX.decode()}


def audited(output, limit_mib):
    peak_mib, refusals, kills, leaked_mib = map(int, output.split())
    assert limit_mib / 2 < peak_mib <= limit_mib
    assert (refusals > 0, kills >= 10, leaked_mib) == (True, True, 0)


def change_caps_and_deny_wishes(counters, granted, process):
    for cores in itertools.cycle((30, 0, 60, 100)):
        if process.returncode is not None:
            return
        deny_wishes(counters, read_wishes(counters, [granted]))
        with suppress(ResizeRefusedError):  # The job's processes are stopped at times.
            set_limits(counters, None, [granted], [replace(granted, cores=cores)])
        time.sleep(0.05)


@on(NVIDIA, slow=[CANN_9_1])
def test_64_processes_never_pass_one_limit_though_some_are_killed(any_lab, tmp_path):
    lab = any_lab
    limit_mib = 45000 if ON_HARDWARE else 24000  # room for every context, and not for all they allocate
    if json.loads(lab.aliquot("devices", "--json")[0])["devices"][0]["memory_mib"] < limit_mib:
        pytest.skip("64 contexts need a larger GPU")
    job = lab.start(f"--memory {limit_mib}", build(lab, "race", tmp_path), 64, 1, limit_mib, 4, env=PROGRAM)
    audited(job.finish()[0], limit_mib)


@pytest.mark.simulator_only
@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
@pytest.mark.slow
def test_the_c_code_is_clean_under_sanitizers(lab, new_lab, tmp_path, sanitizers):
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    loaded = [tmp_path / name for name in (LIMITER, "libcuda.so.1", "libnvidia-ml.so.1")]
    settings = [f"OUT={tmp_path}", f"CFLAGS=-O1 -g {' '.join(flags)}"]
    subprocess.run(["make", "-sj2", "-C", ROOT / "native", *settings, *loaded], check=True)
    programs = {name: build(lab, name, tmp_path, *flags) for name in ("race", "probe", "tour")}
    uuid = json.loads(lab.aliquot("devices", "--json")[0])["devices"][0]["id"]
    (tmp_path / "machine").symlink_to(lab.machine.libraries / "machine")
    for folder in ("grant", "counters"):
        (tmp_path / folder).mkdir()
    new_board(tmp_path / "board")
    granted = Slice(uuid, "nvidia", 0, 3000, 60, ceiling_mib=4000)
    (tmp_path / "grant/grant.json").write_text(encode_slices((granted,), "hard"))
    (tmp_path / COUNTERS_FILE).touch()
    make_resizable(tmp_path / COUNTERS_FILE)
    runtime = subprocess.check_output(["cc", f"-print-file-name=lib{sanitizers[0]}san.so"], text=True).strip()

    def run(name, *arguments, lab=lab, libraries=tmp_path):
        # Older sanitizer runtimes fail under the wider address randomisation of newer kernels.
        command = [
            "setarch",
            platform.machine(),
            "-R",
            "env",
            f"LD_PRELOAD={runtime}:{tmp_path / LIMITER}",
            programs[name],
        ]
        process = lab.spawn([*command, *arguments], env=PROGRAM | {"LD_LIBRARY_PATH": str(libraries)})
        with ThreadPoolExecutor() as pool:
            meddling = pool.submit(change_caps_and_deny_wishes, tmp_path / COUNTERS_FILE, granted, process)
            try:
                output, errors = process.finish()
            finally:
                process.kill()
                process.wait()
        meddling.result()
        assert complaints(errors) == []
        return output

    audited(run("race", 4, 4, 3000, 2), 3000)
    assert run("probe").count(": 2") == 9
    assert run("tour") == "0 MiB still charged\n"

    npu_lab = CANN_9_1.lab(new_lab)
    (granted,) = slices_of(npu_lab, 2000, 60, ceiling_mib=4000)
    (tmp_path / "grant/grant.json").write_text(encode_slices((granted,), "hard"))
    (tmp_path / COUNTERS_FILE).write_bytes(b"")
    make_resizable(tmp_path / COUNTERS_FILE)
    programs["race"] = build(npu_lab, "race", tmp_path, *flags)
    audited(run("race", 4, 4, 2000, 1, lab=npu_lab, libraries=npu_lab.machine.libraries), 2000)
