"""Hands monitoring its sources of owners, which it may not import."""

import os
from collections.abc import Iterator
from pathlib import Path

from aliquot.host.owners import RunJobs
from aliquot.host.profiling import current_pause
from aliquot.host.state import ledger_path
from aliquot.monitor.owners import OwnerSource
from aliquot.monitor.sample import snapshot
from aliquot.monitor.sampler import Sampler, SamplerSettings
from aliquot.monitor.slurm import SlurmJobs
from aliquot.monitor.snapshot import Snapshot
from aliquot.support.native import AGENT_HOST_DIR, BOARD_FILE


def owner_sources(pods: OwnerSource | None = None, job_mapping_dir: Path | None = None) -> dict[str, OwnerSource]:
    sources: dict[str, OwnerSource] = {"ledger": RunJobs()}
    if pods:
        sources["kubelet"] = pods
    sources["slurm"] = SlurmJobs(job_mapping_dir)
    return sources


def boards(agents_dir: Path = AGENT_HOST_DIR) -> tuple[Path, ...]:
    """Return the files where limiters post their use: one for `aliquot run`'s jobs, and one for pods."""
    return ledger_path() / BOARD_FILE, agents_dir / BOARD_FILE


def profiling_paused() -> bool:
    return current_pause() is not None


def local_snapshots(interval_s: float) -> Iterator[Snapshot]:
    sampler = Sampler(SamplerSettings(interval_s, boards=boards()), None, owner_sources(), profiling_paused)
    return (snapshot(sample, os.uname().nodename, interval_s) for sample in sampler.samples())
