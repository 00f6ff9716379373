"""Runs Aliquot's commands with the made-up vendor of acme.py registered."""

import json

from aliquot.support.atomic import write_atomically
from tests.helpers import ROOT

XPU, XPU_MEMORY, XPU_CORES = "acme.example/xpu", "acme.example/xpu-memory", "acme.example/xpu-core"


class WithAcme:
    def __init__(self, folder):
        (folder / "sitecustomize.py").write_text("import tests.vendors.acme")
        self._processes = folder / "processes.json"
        self.env = {"PYTHONPATH": f"{folder}:{ROOT}", "ACME_PROCESSES": str(self._processes)}
        self.set_processes()

    def set_processes(self, *processes):
        write_atomically(self._processes, json.dumps(processes).encode(), 0o644)
