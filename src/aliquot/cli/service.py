"""`aliquot service`."""

from pathlib import Path

import click

from aliquot.cli.groups import Group
from aliquot.support.text import printable

_SETTINGS_FILE = click.Path(path_type=Path, readable=False)  # Reading it gives the better message.


@click.group(cls=Group)
def command() -> None:
    """Give this machine's ledger to a service, with limits for each user.

    With it, no user can cancel, reorder or erase another's jobs. Aliquot also works without it.

    \b
    Examples:
      aliquot service install    # as root
      systemctl reload aliquot   # after a change to /etc/aliquot/service.toml
    """


@command.command()
@click.option(
    "--config",
    type=_SETTINGS_FILE,
    metavar="FILE",
    help="The settings, made if missing. By default the last install's, or /etc/aliquot/service.toml.",
)
@click.option("-n", "--dry-run", is_flag=True, help="Only print the systemd unit.")
def install(config: Path | None, dry_run: bool) -> None:
    """Set the service up under systemd, and start it.

    Jobs and their history carry over. Run it again after an upgrade.

    \b
    Examples:
      aliquot service install --dry-run
      sudo /opt/aliquot/bin/aliquot service install
    """
    from aliquot.host.daemon import install as setup

    if dry_run:
        print(setup.planned_unit(config), end="")
        return
    installed = setup.install(config)
    print(printable(f"The service is running, and starts at boot. It keeps the ledger in {installed.state}."))
    print(printable(f"Set users' limits in {installed.config}, and then run: systemctl reload aliquot"))


@command.command()
def uninstall() -> None:
    """Remove the service, and let users share the ledger without it.

    Jobs go on. Their history and the settings file stay.

    \b
    Example:
      aliquot service uninstall   # as root
    """
    from aliquot.host.daemon import install as setup

    was_installed = setup.uninstall()
    outcome = "The service has been removed." if was_installed else "No service was installed."
    print(f"{outcome} Users share the ledger without one.")


@command.command()
@click.option("--config", type=_SETTINGS_FILE, metavar="FILE", help="By default /etc/aliquot/service.toml, if any.")
def serve(config: Path | None) -> None:
    """Run the service in the foreground, as its unit does.

    SIGHUP has it read its settings again.

    \b
    Example:
      aliquot sim -- aliquot service serve --config service.toml
    """
    from aliquot.host.daemon import server
    from aliquot.host.daemon.settings import DEFAULT_PATH

    server.serve(config or DEFAULT_PATH)
