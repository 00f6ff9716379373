"""`aliquot run`."""

import gc
import os
from pathlib import Path
from typing import Literal

import click

from aliquot.cli import units
from aliquot.cli.inputs import FILE, WRAPPER, program_argument
from aliquot.cli.text import say
from aliquot.support.errors import AliquotError, InputError


@click.command(context_settings=WRAPPER)
@program_argument
@click.option("--gpus", type=units.whole(1), metavar="N", help="How many GPUs. Sizes are per GPU.")
@click.option("--npus", type=units.whole(1), metavar="N", help="How many Ascend chips, instead.")
@click.option("--memory", "memory_mib", type=units.size, metavar="SIZE", help="Such as 8Gi. A bare number is MiB.")
@click.option(
    "--memory-ceiling",
    "ceiling_mib",
    type=units.size,
    metavar="SIZE",
    help="Borrow spare memory up to this. The job is ended, with 123, if it holds some that another job needs.",
)
@click.option(
    "--cores",
    type=units.whole(0, 100, "%"),
    metavar="PERCENT",
    help="A share of the GPU's time. Alone, of its memory too.",
)
@click.option("--resizable", is_flag=True, help="Let aliquot resize cut a whole GPU. A slice needs no such flag.")
@click.option("--burst", is_flag=True, help="Cap compute only while a neighbour is busy.")
@click.option("--no-wait", is_flag=True, help="Exit 75 instead of queueing.")
@click.option("-d", "--detach", is_flag=True, help="Leave the job in the queue, and print its number.")
@click.option(
    "--time",
    "time_s",
    type=units.time_limit("--time", least="0.1s"),
    metavar="DURATION",
    help="End it after running this long, such as 2h. A bare number is seconds. It may then pass a larger job.",
)
@click.option(
    "--idle-timeout",
    "idle_timeout_s",
    type=units.time_limit("--idle-timeout", least="1s"),
    metavar="DURATION",
    help="End it, after a warning, once it has not used its slice for this long. A bare number is seconds.",
)
@click.option(
    "--after",
    type=units.job_number,
    multiple=True,
    metavar="JOB",
    help="Start once that job has succeeded. Repeatable.",
)
@click.option("--name", metavar="TEXT", help="For aliquot jobs, top and advise. By default the program and its script.")
@click.option("--record", type=FILE, metavar="FILE", help="Write what it used there, as JSON.")
@click.option(
    "--visible-as",
    type=click.Choice(["auto", "uuid", "index"]),
    default="auto",
    envvar="ALIQUOT_VISIBLE_AS",
    show_envvar=True,
    help="What CUDA_VISIBLE_DEVICES holds. By default UUIDs, and indices for vLLM.",
)
def command(
    program: tuple[str, ...],
    gpus: int | None,
    npus: int | None,
    memory_mib: int | None,
    ceiling_mib: int | None,
    cores: int | None,
    resizable: bool,
    burst: bool,
    no_wait: bool,
    detach: bool,
    time_s: float | None,
    idle_timeout_s: float | None,
    after: tuple[int, ...],
    name: str | None,
    record: Path | None,
    visible_as: Literal["auto", "uuid", "index"],
) -> None:
    """Run a program on a slice of this machine's GPUs.

    With no size it takes a whole GPU. It exits with the program's status, or 128+N for signal N, or 124
    if the job was ended for its time.

    \b
    Examples:
      aliquot run --memory 8Gi --cores 30 -- python train.py
      aliquot run --detach --time 2h -- python train.py
    """
    gc.disable()  # Importing makes no garbage, and every job waits for it.
    from aliquot.host.request import RunOptions
    from aliquot.host.runner import run_job

    gc.freeze()
    gc.enable()
    if cores == 0 and memory_mib is None:
        raise InputError("--cores 0 means no cap, and gives no share of memory. Add --memory.")
    if gpus and npus:
        raise InputError("a job takes GPUs or Ascend chips. Give --gpus or --npus.")
    options = RunOptions(
        gpus=gpus,
        npus=npus,
        memory_mib=memory_mib,
        ceiling_mib=ceiling_mib,
        cores=cores,
        resizable=resizable,
        core_policy="burst" if burst else "hard",
        wait=not no_wait,
        name=name,
        record=record,
        visible_as=visible_as,
        detach=detach,
        time_s=time_s,
        idle_timeout_s=idle_timeout_s,
        after=after,
    )
    if detach:
        from aliquot.host.detached.detach import detach_job

        job_id = detach_job(program, options, say)
        try:
            print(job_id, flush=True)
        except OSError as error:
            raise AliquotError(f"job {job_id} is queued, but its number can't be printed: {error.strerror}.") from None
        return
    status = run_job(program, options, say)
    os._exit(status)  # Nothing is left to write, and whatever runs next would wait while Python frees its objects.
