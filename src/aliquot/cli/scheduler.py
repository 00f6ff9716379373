"""`aliquot scheduler`."""

from contextlib import AsyncExitStack
from pathlib import Path

import click

from aliquot.cli import units
from aliquot.cli.inputs import FILE, config_option, kubeconfig_option, load_config, log_format_option, policy_option
from aliquot.placement.policy import policy_named
from aliquot.support.errors import InputError, located

extender_port_option = click.option(
    "--extender-port",
    type=units.whole(1, 65535),
    default=8480,
    metavar="PORT",
    help="On 127.0.0.1, for kube-scheduler.",
)
lease_option = click.option(
    "--lease",
    metavar="NAMESPACE:NAME",
    help="For several replicas: the Lease by which their kube-schedulers take turns.",
)


@click.command()
@click.option("--tls-cert", type=FILE, metavar="FILE", help="The webhook's certificate, in PEM.")
@click.option("--tls-key", type=FILE, metavar="FILE", help="Its key.")
@click.option(
    "--tls-secret", metavar="NAMESPACE:NAME", help="Or make and renew one in this Secret, for the Service of that name."
)
@click.option("--webhook-address", default=":8443", metavar="HOST:PORT", help="Where the webhook listens.")
@click.option("--metrics-address", metavar="HOST:PORT", help="Where to serve /metrics, /healthz and /readyz.")
@click.option("--hami-metrics", is_flag=True, help="Add the families of HAMi's scheduler.")
@click.option("--hami-legacy-metrics", is_flag=True, help="Add those, and their older names too.")
@extender_port_option
@lease_option
@config_option
@policy_option
@kubeconfig_option
@log_format_option
def command(
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_secret: str | None,
    webhook_address: str,
    metrics_address: str | None,
    hami_metrics: bool,
    hami_legacy_metrics: bool,
    extender_port: int,
    lease: str | None,
    config: tuple[Path, ...],
    policy: str | None,
    kubeconfig: Path | None,
    log_format: str,
) -> None:
    """Serve the admission webhook and the scheduler extender.

    Run it beside a kube-scheduler configured by `aliquot manifest kube-scheduler`. Without --lease, run only one.

    \b
    Example:
      aliquot scheduler --tls-cert tls.crt --tls-key tls.key --config hami-scheduler-device.yaml
    """
    import asyncio

    from aliquot.cli.serving import serve
    from aliquot.kube.client.api import connect
    from aliquot.kube.client.lease import Leadership, Lease, LeaseName
    from aliquot.kube.scheduler.extender import extender_app
    from aliquot.kube.scheduler.hami_metrics import HamiMetrics
    from aliquot.kube.scheduler.metrics import metrics_app
    from aliquot.kube.scheduler.replica import Replica
    from aliquot.kube.server.serving import Address, listening
    from aliquot.kube.webhook.backlog import Backlog
    from aliquot.kube.webhook.certificates import CertificateRotator, Files
    from aliquot.kube.webhook.old_agents import OldAgents
    from aliquot.kube.webhook.right_sizing import PublishedCuts
    from aliquot.kube.webhook.webhook import webhook_app
    from aliquot.model.hami_metrics import hami_names
    from aliquot.podspec.pod_requests import PodReader

    reader = PodReader(load_config(config))
    placement_policy = policy_named(policy)
    with located("--lease"):
        leadership = Lease(LeaseName.parse(lease)) if lease else Leadership()
    with located("--webhook-address"):
        address = Address.parse(webhook_address)
    with located("--metrics-address"):
        metrics_at = Address.parse(metrics_address) if metrics_address else None
    hami = hami_names(hami_metrics, hami_legacy_metrics)
    if hami and not metrics_at:
        raise InputError("HAMi's metrics need a port. Add --metrics-address :9395.")
    certificate: Files | CertificateRotator
    if tls_cert and tls_key and not tls_secret:
        certificate = Files(tls_cert, tls_key)
    elif tls_secret and not (tls_cert or tls_key):
        with located("--tls-secret"):
            certificate = CertificateRotator(tls_secret)
    else:
        raise InputError("the webhook needs one certificate. Give --tls-cert and --tls-key, or else --tls-secret.")

    async def run() -> None:
        async with connect(kubeconfig) as api, certificate.renewing(api) as tls:
            replica = Replica(api, reader, placement_policy, leadership)
            if hami:
                replica.metrics.registry.register(HamiMetrics(replica.leader_cache, hami))
            backlog = Backlog()
            old_agents = OldAgents()
            cuts = PublishedCuts()
            async with AsyncExitStack() as servers:
                await servers.enter_async_context(old_agents.following(api))
                webhook = webhook_app(reader, backlog, old_agents, api, cuts)
                await servers.enter_async_context(listening(webhook, address, tls))
                # Whoever reaches /bind can bind pods, so the extender's host is not an option.
                loopback = Address("127.0.0.1", extender_port)
                await servers.enter_async_context(listening(extender_app(replica), loopback))
                if metrics_at:
                    metrics = metrics_app(replica.metrics, replica.is_ready)
                    await servers.enter_async_context(listening(metrics, metrics_at))
                await asyncio.gather(replica.run(), backlog.follow(api), cuts.follow(api))

    serve(run(), log_format)
