"""What `aliquot agent` is told on its command line."""

from pathlib import Path
from typing import NamedTuple


class AgentSettings(NamedTuple):
    node: str
    plugin_dir: Path
    pod_resources: Path
    interval_s: float
    limiter: Path
    host_dir: Path
    host_root: Path
    kubelet_dir: Path
    cdi_dir: Path
    cgroup_dir: Path
    driver_limits: bool = True
