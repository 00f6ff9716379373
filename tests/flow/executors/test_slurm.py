"""What the test bed's Slurm can't show: other spellings, other versions and other failures. See tests/cluster."""

import os
import re

import pytest

from aliquot.flow.executors import slurm_commands
from aliquot.flow.executors.sbatch_options import clusters_for, sbatch_options
from aliquot.flow.executors.slurm import Slurm
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import EXIT
from aliquot.support.errors import AliquotError
from tests.flow.executors.jobs import endings, make_job, submit


def device_options(options="", variables=None, **settings):
    words = sbatch_options(Resources(options=tuple(options.split()), **settings), variables or {})
    return " ".join(words[words.index("--cpus-per-task=1") + 1 :])


@pytest.mark.parametrize(
    "options",
    [
        "--gres=lscratch:10,gpu:v100:1",
        "--gres=gres/gpu:1",
        "--gres=shard:2",
        "--gres=mps:50",
        "--gpus=v100:1",
        "--gpus 1",
        "-G 1",
        "-G1",
        "--gpus-per-node 1",
        "--gpus-per-task=1",
        "--tres-per-task=cpu=1,gres/gpu=1",
    ],
)
def test_a_users_own_gpu_request_is_the_only_one(options):
    assert device_options(options, gpus=1) == device_options(options, shards=1) == options


@pytest.mark.parametrize(
    ("options", "variables", "settings", "sent"),
    [
        ("--gres gpu:v100:1", {}, {"gpus": 1}, "--gres=gpu:v100:1"),
        ("--gres=lscratch:10", {}, {"shards": 2}, "--gres=shard:2,lscratch:10"),
        ("--gres=gpufs:1 --gpu-bind=none", {}, {"gpus": 2}, "--gpus=2 --gres=gpufs:1 --gpu-bind=none"),
        ("--gres=gpu:1,tmp:1 --gres=tmp:2", {}, {"gpus": 1}, "--gres=gpu:1,tmp:2"),
        ("", {"SBATCH_GRES": "gpu:1"}, {"gpus": 1}, "--gres=gpu:1"),
        ("", {"SBATCH_GPUS_PER_NODE": "1"}, {"gpus": 1}, ""),
        ("", {"SBATCH_GRES": "tmp:1"}, {"shards": 1}, "--gres=shard:1,tmp:1"),
        ("--gres=none", {"SBATCH_GRES": "tmp:1"}, {}, "--gres=none"),
        ("", {}, {"npus": 2, "npu_type": "910b3"}, "--gres=npu:910b3:2"),
        ("--gres=npu:4", {}, {"npus": 2}, "--gres=npu:4"),
        ("--mem-per-cpu 1G", {}, {"memory_mib": 5}, "--mem-per-cpu 1G"),
    ],
)
def test_requests_are_joined(options, variables, settings, sent):
    assert device_options(options, variables, **settings) == sent


@pytest.mark.parametrize("options", ["--clusters=b", "--clusters b", "--cluster=b", "-M b", "-Mb", "-HMb", "-Ma -Mb"])
def test_each_spelling_of_a_cluster(options):
    resources = Resources(options=(*options.split(), "--cluster-constraint=fast"))
    assert clusters_for(resources, {"SLURM_CLUSTERS": "weaker"}) == "b"


class Commands:
    """Stands in for Slurm's programs. A reply is text, an error, or a function of the command."""

    def __init__(self):
        self.replies = {"scontrol": "", "scancel": "", "squeue": ""}
        self.calls = []

    def __call__(self, command, variables, stdin=""):
        self.calls.append((command, variables))
        reply = self.replies[command[0]]
        if callable(reply):
            reply = reply(command)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def of(self, program):
        return [call for call in self.calls if call[0][0] == program]


@pytest.fixture
def commands(monkeypatch):
    commands = Commands()
    monkeypatch.setattr(slurm_commands, "_run", commands)
    return commands


def new_slurm():
    return Slurm(Site("slurm", poll_s=0), say=lambda _: None)


def test_how_jobs_ended(commands, tmp_path):
    rows = {
        "FAILED|0:9": ("killed by signal 9", False),
        "FAILED|9": ("killed by signal 9", False),
        "CANCELLED|0:15": ("CANCELLED", False),
        "OUT_OF_MEMORY|0:125": ("OUT_OF_MEMORY", False),
        "TIMEOUT|0:15": ("TIMEOUT", True),
        "PREEMPTED|0:0": ("PREEMPTED", True),
        "NODE_FAIL|0:0": ("NODE_FAIL", True),
    }
    commands.replies["sbatch"] = "7\n"
    commands.replies["squeue"] = "".join(f"7_{index}|{row}|None|name\n" for index, row in enumerate(rows))
    slurm, jobs = new_slurm(), [make_job(tmp_path / str(index), "true") for index in range(len(rows))]
    submit(slurm, *jobs)
    ended = endings(slurm)
    for job, (words, interrupted) in zip(jobs, rows.values(), strict=True):
        assert (ended[job].problem.endswith(words), ended[job].interrupted) == (True, interrupted), ended[job]


def test_the_reason_for_a_signal_is_waited_for(commands, tmp_path):
    states = iter(["RUNNING", "COMPLETING", "TIMEOUT"])
    commands.replies |= {"sbatch": "7\n", "squeue": lambda _: f"7|{next(states)}|0:0|None|name\n"}
    slurm, job = new_slurm(), make_job(tmp_path / "job", "true")
    submit(slurm, job)
    (job.folder / EXIT).write_text("143\n")
    assert endings(slurm)[job].interrupted


def test_a_job_whose_answer_was_lost_is_found_among_several_clusters(commands, tmp_path, monkeypatch):
    def listing(_command):
        name = re.search(r"--job-name=(\S+)", " ".join(commands.of("sbatch")[0][0]))[1]
        header = "JOBID|STATE|EXIT_CODE|REASON|NAME"
        return f"CLUSTER: a\n{header}\n7|RUNNING|0:0|None|x\n\nCLUSTER: b\n{header}\n7|RUNNING|0:0|None|{name}\n"

    monkeypatch.setenv("SLURM_CLUSTERS", "a,b")
    monkeypatch.setenv("SCANCEL_PARTITION", "another")
    commands.replies |= {"sbatch": slurm_commands.BusyError("timed out."), "squeue": listing}
    slurm = new_slurm()
    monkeypatch.setenv("SET_BY_THE_WORKFLOW", "yes")
    submit(slurm, make_job(tmp_path / "job", "true"))
    slurm.cancel()
    ((_, for_sbatch),), ((scancel, for_scancel),) = commands.of("sbatch"), commands.of("scancel")
    assert scancel == ["scancel", "--quiet", "--clusters=b", "7"]
    assert (for_sbatch, "SET_BY_THE_WORKFLOW" in for_sbatch) == (slurm.inherited, False)
    assert os.environ.keys() - for_scancel.keys() >= {"SLURM_CLUSTERS", "SCANCEL_PARTITION"}


def test_a_bare_number_from_an_earlier_driver_is_not_taken_for_another_job(commands, tmp_path):
    commands.replies["squeue"] = "7|RUNNING|0:0|None|someone.else\n"
    job = make_job(tmp_path / "job", "true")
    (job.folder / ".command.slurm").write_text("task.0123456789")
    job.id = "7"
    assert not new_slurm().adopt(job)


def test_one_cluster_that_does_not_answer_keeps_no_others_jobs_alive(commands, tmp_path):
    replies = iter(["Submitted batch job 7 on cluster far\n", "8\n"])
    commands.replies["sbatch"] = lambda _: next(replies)
    commands.replies["scancel"] = lambda command: AliquotError("No answer.") if "--clusters=far" in command else ""
    slurm, far, near = new_slurm(), make_job(tmp_path / "a", "true", name="a"), make_job(tmp_path / "b", "true")
    submit(slurm, far, near)
    with pytest.raises(AliquotError, match=r"No answer\. .* alive: 7;far\. .* scancel --clusters=far 7$"):
        slurm.cancel()
    assert (list(slurm.jobs), commands.of("scancel")[1][0][-1]) == ([far], "8")
