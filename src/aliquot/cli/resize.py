"""`aliquot resize`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import completers, units
from aliquot.cli.inputs import json_option, kubeconfig_option
from aliquot.cli.text import print_json, printable, say
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.model.grant import Slice
    from aliquot.model.resize import Outcome, Size

_POD_PREFIXES = ("pod", "pods", "po")  # as kubectl takes them


def _job_or_pod(written: object) -> int | str:
    """Return a job's number, or a pod's name."""
    prefix, _, name = str(written).strip().partition("/")
    if prefix.lower() in _POD_PREFIXES and name:
        return name
    try:
        return units.job_number(written)
    except click.BadParameter:
        shown = repr(str(written)[:40])
        raise click.BadParameter(f"{shown} is no job or pod. Give a number from aliquot jobs, or pod/NAME.") from None


@click.command()
@click.argument("target", metavar="JOB|pod/NAME", type=_job_or_pod, shell_complete=completers.running_jobs)
@click.option("--memory", "memory_mib", type=units.size, metavar="SIZE", help="Such as 12Gi. A bare number is MiB.")
@click.option(
    "--cores", type=units.whole(0, 100, "%"), metavar="PERCENT", help="A share of the device's time. 0 removes the cap."
)
@click.option("-n", "--namespace", metavar="NAME", help="The pod's. By default kubectl's current one.")
@click.option("-c", "--container", metavar="NAME", help="Needed if several of the pod's containers have a slice.")
@kubeconfig_option
@click.option(
    "--timeout",
    "timeout_s",
    type=units.duration("1s", "1h"),
    default="60s",
    metavar="DURATION",
    help="How long to wait for the new limits to hold.",
)
@json_option
def command(
    target: int | str,
    memory_mib: int | None,
    cores: int | None,
    namespace: str | None,
    container: str | None,
    kubeconfig: Path | None,
    timeout_s: float,
    json: bool,
) -> None:
    """Change a running job's or pod's memory limit or compute cap, with no restart.

    Sizes are per device, and one that is left out stays as it is. It exits with 0 once the new limits hold, with 75
    if the device has no room, and with 2 if the job already holds more memory than that or can't be resized.

    \b
    Examples:
      aliquot resize 12 --memory 12Gi --cores 50
      aliquot resize pod/train --namespace research --memory 12Gi
    """
    from aliquot.model.resize import Size

    if memory_mib is None and cores is None:
        raise InputError("give the new size with --memory, --cores or both.")
    size = Size(memory_mib, cores)
    if isinstance(target, str):
        outcome = _resize_pod(target, size, namespace, container, kubeconfig, timeout_s)
        _report("pod", target, outcome, json)
        return
    for option, value in (("--namespace", namespace), ("--container", container), ("--kubeconfig", kubeconfig)):
        if value is not None:
            raise InputError(f"{option} is for a pod, and {target} is a job's number. Leave it out, or give pod/NAME.")
    _report("job", target, _resize_job(target, size, timeout_s), json)


def _resize_pod(
    name: str, size: "Size", namespace: str | None, container: str | None, kubeconfig: Path | None, timeout_s: float
) -> "Outcome":
    from aliquot.cli.resize_pod import resize_pod

    outcome: Outcome = resize_pod(
        name, size, namespace=namespace, container=container, kubeconfig=kubeconfig, timeout_s=timeout_s
    )
    return outcome


def _resize_job(job_id: int, size: "Size", timeout_s: float) -> "Outcome":
    from aliquot.host.resizing.command import resize_job

    return resize_job(job_id, size, timeout_s, say)


def _report(noun: str, name: int | str, outcome: "Outcome", json: bool) -> None:
    slices = outcome.slices
    if json:
        print_json({noun: name, "devices": [_device(piece) for piece in slices]})
        return
    sizes = dict.fromkeys(_size_text(piece) for piece in slices)
    where = f" on each of its {len(slices)} devices" if len(slices) > 1 and len(sizes) == 1 else ""
    print(f"{noun.capitalize()} {printable(str(name))} now has {'; '.join(sizes)}{where}.")
    if outcome.strands_memory:
        print("With all of the compute, it still keeps others off the device. A --cores below 100 frees it.")


def _device(piece: "Slice") -> dict[str, object]:
    return {
        "id": piece.id,
        "kind": piece.kind,
        "index": piece.index,
        "memory_mib": piece.memory_mib,
        "cores": piece.cores,
        "guaranteed_memory_mib": piece.guaranteed_mib,
        "memory_ceiling_mib": piece.usable_ceiling_mib,
    }


def _size_text(piece: "Slice") -> str:
    memory = f"{piece.guaranteed_mib} MiB"
    if piece.borrowed_mib:
        memory += f", a loan of {piece.borrowed_mib} MiB"
    compute = f"{piece.cores}% of the compute" if piece.cores else "no compute cap"
    return f"{memory} and {compute}"
