"""Leaves jobs on a lab, and reads their folders from this process, which is far quicker than a command."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from aliquot.host.processes import is_dispatcher
from aliquot.host.results import Results
from tests.helpers import eventually
from tests.lab import Lab


class QueueLab(Lab):
    def __init__(self, folder, devices="1xA100-80GB"):
        super().__init__(folder, devices)
        self.folder = folder
        self.state = Path(self.env["ALIQUOT_STATE_DIR"])

    def detach(self, flags, *command, **options):
        output, _ = self.start(f"--detach {flags}", *command, **options).finish()
        assert output == f"{int(output)}\n"
        return int(output)

    def gated(self, flags, then="true", first="true", **options):
        """Leave a job that prints `ready` and goes on once `release` is called. `first` and `then` are for sh."""
        script = f'{first}; gate="$0/gate-$ALIQUOT_JOB_ID"; mkfifo "$gate"; echo ready; cat "$gate"; {then}'
        return self.detach(flags, "sh", "-c", script, self.folder, **options)

    def release(self, job_id):
        gate = self.folder / f"gate-{job_id}"
        os.close(eventually(lambda: os.open(gate, os.O_WRONLY | os.O_NONBLOCK), ignoring=OSError))

    def find(self, job_id):
        with patch.dict(os.environ, ALIQUOT_STATE_DIR=str(self.state)):
            return Results().find(job_id)

    def output(self, job_id):
        return eventually(lambda: [self.find(job_id).folder.output_file.read_text()], ignoring=OSError)[0]

    def hear(self, job_id, text="ready\n"):
        eventually(lambda: text in self.output(job_id))

    def result(self, job_id):
        """Wait for the job's end. Unlike `aliquot wait`, this starts no dispatcher."""

        def ended():
            found = self.find(job_id)
            return found.folder.stage == "ended" and found.result()

        return eventually(ended)

    def ending(self, job_id):
        result = self.result(job_id)
        return result.state, result.status

    def keeper(self, job_id):
        return eventually(lambda: self.find(job_id).folder.keeper_pid())

    def dispatchers(self):
        return [pid for pid in self.processes() if is_dispatcher(pid)]

    def kill_dispatchers(self):
        for pid in eventually(self.dispatchers):
            with suppress(ProcessLookupError):  # One that found another at work leaves by itself.
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not self.dispatchers())
