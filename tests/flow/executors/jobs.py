"""Jobs for an executor, with no engine."""

from aliquot.flow.executors import Job
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import SCRIPT, WRAPPER
from tests.helpers import eventually

# It notes each SIGTERM, and after the first takes until the gate opens to save.
SAVER = """
trap 'echo TERM >> signals' TERM
: > ready
until [ -e signals ]; do sleep 0.05; done
until [ -e gate ]; do sleep 0.05; done
: > saved
"""


def make_job(folder, script, resources=None, container=(), name="task"):
    resources = resources or Resources()
    folder.mkdir(parents=True)
    (folder / "saver.sh").write_text(SAVER)
    lines = scripts.preamble(resources, attempt=1, variables={}, tools=None)
    (folder / SCRIPT).write_text("\n".join([*lines, script, ""]))
    (folder / WRAPPER).write_text(scripts.wrapper(resources, (), container))
    return Job(name, folder, resources)


def submit(executor, *jobs):
    for job in jobs:
        executor.add(job)
    executor.submit(jobs)


def endings(executor, timeout_s=60):
    """Polls until every job has ended."""
    ended = {}

    def have_all_ended():
        ended.update({each.job: each for each in executor.poll(0.05)})
        return not executor.jobs

    eventually(have_all_ended, timeout_s)
    return ended


def wait_for(job, name):
    eventually((job.folder / name).exists)


def signals(job):
    return (job.folder / "signals").read_text().split()
