"""`aliquot dashboard`."""

import json
import sys

import click


@click.command()
@click.argument("kind", type=click.Choice(["grafana", "cloud-monitoring", "alerts"]))
def command(kind: str) -> None:
    """Print a dashboard, or Prometheus alert rules.

    The dashboards are JSON to import, and "alerts" is a rule file.

    \b
    Example:
      aliquot dashboard grafana > aliquot.json
    """
    import yaml

    from aliquot.monitor.dashboards import alerts, cloud_monitoring, grafana

    if kind == "alerts":
        yaml.safe_dump(alerts.rules(), sys.stdout, sort_keys=False, width=120)
    elif kind == "grafana":
        print(json.dumps(grafana.dashboard(), indent=2))
    else:
        print(json.dumps(cloud_monitoring.dashboard(), indent=2))
