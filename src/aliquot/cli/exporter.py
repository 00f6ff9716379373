"""`aliquot exporter`."""

from typing import Any

from aliquot.cli.exporter_flags import WITHOUT_EFFECT, exporter_command
from aliquot.cli.inputs import config_option, kubeconfig_option


@exporter_command
@config_option
@kubeconfig_option
def command(**flags: Any) -> None:
    """Serve metrics of devices and slices, and a live page.

    It takes dcgm-exporter's flags, variables and counters file.

    \b
    Examples:
      aliquot exporter -a 127.0.0.1:9400 -c 1000
      aliquot exporter -k -f counters.csv -r "$NODE_IP"
    """
    import logging
    from types import SimpleNamespace

    from aliquot.cli.exporter_setup import export
    from aliquot.cli.serving import serve, start_logging

    start_logging(debug=flags["debug"], as_json=flags["log_format"] == "json")
    for option in WITHOUT_EFFECT:
        if flags[option.name or ""]:
            logging.warning("%s has no effect here", option.opts[0])
    serve(export(SimpleNamespace(**flags)))
