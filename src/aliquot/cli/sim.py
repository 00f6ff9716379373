"""`aliquot sim`."""

import os
import sys
import tempfile
from pathlib import Path
from typing import get_args

import click

from aliquot.cli import completers
from aliquot.cli.inputs import WRAPPER, program_argument
from aliquot.cli.text import say
from aliquot.host.child import run_child
from aliquot.sim import Machine
from aliquot.sim.gpus import NvidiaDriverVersion, SampleModel
from aliquot.sim.models import MODELS
from aliquot.sim.npus import Cann
from aliquot.support.errors import located
from aliquot.support.text import plural

_GRACE_S = 2


@click.command(context_settings=WRAPPER)
@program_argument
@click.option(
    "--devices",
    default="1xA100-80GB",
    metavar="LIST",
    shell_complete=completers.models,
    help=f"Counts and models, from: {', '.join(MODELS)}. A100-80GB:mig starts in MIG mode.",
)
@click.option(
    "--samples",
    type=click.Choice(get_args(SampleModel)),
    default="exact",
    help="How NVML divides each period's utilisation: by true shares, or all to one process, as real drivers seem to.",
)
@click.option(
    "--cann",
    type=click.Choice(get_args(Cann)),
    default="9.1",
    help="Which release of Ascend's runtime is installed. From 9.2 on, AscendCL's calls to it can't be intercepted.",
)
@click.option(
    "--nvidia-driver",
    type=click.Choice(get_args(NvidiaDriverVersion)),
    default="580",
    help="The version of NVIDIA's driver. 615 can limit a cgroup's device memory.",
)
def command(
    program: tuple[str, ...], devices: str, samples: SampleModel, cann: Cann, nvidia_driver: NvidiaDriverVersion
) -> None:
    """Run a program on a machine with simulated accelerators.

    \b
    Example:
      aliquot sim --devices 2xA100-80GB,1xAscend910B3 -- aliquot devices
    """
    with tempfile.TemporaryDirectory(prefix="aliquot-sim-", ignore_cleanup_errors=True) as folder:
        with located("--devices"):
            machine = Machine.create(Path(folder), devices, cann=cann)
        machine.set_samples(samples)
        machine.set_nvidia_driver(nvidia_driver)
        variables = machine.environment(os.environ)
        status = run_child(program, variables)
        os.environ.update(variables)
        _cancel_detached_jobs()
    sys.exit(status)


def _cancel_detached_jobs() -> None:
    """Once the machine has gone, nobody could find them."""
    from aliquot.host.cancel import cancel_detached_jobs

    if count := cancel_detached_jobs(_GRACE_S):
        say(
            f"the simulated machine ends here, and with it {plural(count, 'detached job')}. "
            "To leave jobs on one, start a shell there: aliquot sim -- bash"
        )
