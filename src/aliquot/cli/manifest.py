"""`aliquot manifest`."""

import re
import sys
from pathlib import Path

import click

from aliquot.cli import completers
from aliquot.cli.inputs import FILE, config_option, load_config, read_file
from aliquot.cli.scheduler import extender_port_option, lease_option
from aliquot.support.errors import InputError, located


@click.command()
@click.argument("part", type=click.Choice(["cluster", "kube-scheduler", "rightsize"]))
@config_option
@click.option("-n", "--namespace", default="aliquot-system", metavar="NAME", help="For the service accounts.")
@click.option("--webhook-url", metavar="URL", help="Where the API server finds the webhook.")
@click.option("--ca-cert", "--cacert", type=FILE, metavar="FILE", help="What signed the webhook's certificate.")
@extender_port_option
@lease_option
@click.option("--kubeconfig", metavar="FILE", shell_complete=completers.files, help="For kube-scheduler to use.")
def command(
    part: str,
    config: tuple[Path, ...],
    namespace: str,
    webhook_url: str | None,
    ca_cert: Path | None,
    extender_port: int,
    lease: str | None,
    kubeconfig: str | None,
) -> None:
    """Print what connects a cluster to Aliquot.

    "cluster" is objects for kubectl apply, and "kube-scheduler" is its --config file. Both depend on
    the configuration, so print them again after turning DRA on or off. "rightsize" is the objects that
    `aliquot rightsize` needs.

    \b
    Example:
      aliquot manifest cluster --webhook-url https://aliquot.example:8443 --ca-cert tls.crt | kubectl apply -f -
    """
    import yaml

    from aliquot.kube import manifests
    from aliquot.kube.access import access, dra_access
    from aliquot.kube.client.lease import LeaseName
    from aliquot.kube.objects.injection import WEBHOOK_PATH
    from aliquot.kube.rightsize_access import rightsize_access
    from aliquot.kube.webhook.policies import policies

    settings = load_config(config)
    if part == "kube-scheduler":
        with located("--lease"):
            elected_by = LeaseName.parse(lease) if lease else None
        objects = [manifests.kube_scheduler(settings, extender_port, kubeconfig, elected_by)]
    elif part == "rightsize":
        _check_namespace(namespace)
        objects = rightsize_access(namespace)
    else:
        _check_namespace(namespace)
        if not webhook_url or not webhook_url.startswith("https://") or ca_cert is None:
            raise InputError(
                "the API server has to reach the webhook. Give --webhook-url https://HOST:PORT and --ca-cert."
            )
        url = webhook_url.rstrip("/").removesuffix(WEBHOOK_PATH) + WEBHOOK_PATH
        hooks = manifests.webhooks(settings, namespace, url, _read_certificates(ca_cert))
        objects = [*access(namespace), *policies(namespace), hooks]
        if settings.dra.enabled:
            objects += [*dra_access(namespace), *manifests.device_classes(settings)]
    yaml.safe_dump_all(objects, sys.stdout, sort_keys=False, width=120)


def _check_namespace(namespace: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"--namespace: {namespace!r} is no namespace's name. Use lower-case letters, digits and -.")


def _read_certificates(path: Path) -> bytes:
    """Return only the certificates of a PEM file, which may hold a key too."""
    certificates = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", read_file(path))
    if not certificates:
        raise InputError(f"{path}: no certificate found. Give one in PEM.")
    return b"\n".join(certificates)
