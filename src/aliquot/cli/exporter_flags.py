"""dcgm-exporter's flags and variables, in the forms that Go's parser takes."""

from collections.abc import Callable
from typing import Any

import click

from aliquot.cli import units
from aliquot.cli.inputs import FILE
from aliquot.support.native import AGENT_HOST_DIR

_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")


def _flag(names: str, variable: str = "", help: str = "", **settings: Any) -> click.Option:
    """Its variable is its own name, or the given one with DCGM_EXPORTER_ for a star."""
    long = names.split()[0].lstrip("-").replace("-", "_")
    variable = (variable or f"*{long.upper()}").replace("*", "DCGM_EXPORTER_")
    settings.setdefault("is_flag", "metavar" not in settings)
    return click.Option([*names.split(), long], envvar=variable, help=help, hidden=not help, **settings)


def _commas(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [item.strip() for text in given for item in text.split(",") if item.strip()]


_MS: dict[str, Any] = {"metavar": "MS", "type": lambda written: round(units.duration("1ms", "1d", "ms")(written))}
_LIST: dict[str, Any] = {"multiple": True, "callback": _commas}
_CHOICE: dict[str, Any] = {"metavar": "WHICH", "default": "f"}

_USED = [
    _flag("--collectors -f", "", "The counters file. By default a built-in one.", metavar="FILE", type=FILE),
    _flag("--configmap-data -m", "", "Take the counters from a ConfigMap.", metavar="NAMESPACE:NAME"),
    _flag("--address -a", "*LISTEN", "Where to listen.", metavar="HOST:PORT", default=":9400"),
    _flag("--collect-interval -c", "*INTERVAL", "Between samples, such as 1000 or 30s.", default=30_000, **_MS),
    _flag("--slices-only", "ALIQUOT_SLICES_ONLY", "Only aliquot_* families, to run beside another exporter."),
    _flag("--hami-metrics", "ALIQUOT_HAMI_METRICS", "Add the families of HAMi's monitor."),
    _flag("--hami-legacy-metrics", "ALIQUOT_HAMI_LEGACY_METRICS", "Add those, and their older names too."),
    _flag(
        "--remote-hostengine-info -r",
        "DCGM_REMOTE_HOSTENGINE_INFO",
        "A DCGM host engine. By default one is embedded, if a field needs it.",
        metavar="HOST[:PORT]",
    ),
    _flag("--devices -d", "*DEVICES_STR", "g for GPUs, i for MIG instances, f for either; or as g:0,2-4.", **_CHOICE),
    _flag("--switch-devices -s", "*OTHER_DEVICES_STR", "The same for NVSwitches and their links.", **_CHOICE),
    _flag("--cpu-devices -p", "*CPU_DEVICES_STR", "The same for CPUs and their cores.", **_CHOICE),
    _flag("--kubernetes -k", "", "Name the pods that hold each device."),
    _flag(
        "--pod-resources-kubelet-socket",
        "DCGM_POD_RESOURCES_KUBELET_SOCKET",
        "The kubelet's socket.",
        metavar="SOCKET",
        type=FILE,
        default="/var/lib/kubelet/pod-resources/kubelet.sock",
    ),
    _flag(
        "--host-dir",
        "ALIQUOT_HOST_DIR",
        "The agent's folder on the node, where pods' limiters post their use.",
        metavar="DIR",
        type=FILE,
        default=str(AGENT_HOST_DIR),
    ),
    _flag("--nvidia-resource-names", "NVIDIA_RESOURCE_NAMES", "More resources that are GPUs.", metavar="LIST", **_LIST),
    _flag("--kubernetes-enable-pod-uid", "", "Add the label pod_uid."),
    _flag("--kubernetes-enable-pod-labels", "", "Add pods' own labels."),
    _flag("--kubernetes-pod-label-allowlist-regex", "", "Only those that match.", metavar="LIST", **_LIST),
    _flag("--kubernetes-virtual-gpus", "KUBERNETES_VIRTUAL_GPUS", "Add the label vgpu to a GPU with one owner."),
    _flag("--hpc-job-mapping-dir", "DCGM_HPC_JOB_MAPPING_DIR", "Lists of each GPU's jobs.", metavar="DIR", type=FILE),
    _flag("--no-hostname -n", "", "Leave out the label Hostname."),
    _flag("--use-old-namespace -o", "", "Use the label names of dcgm-exporter 1."),
    _flag("--replace-blanks-in-model-name --rbmn", "", "Write dashes for spaces in modelName."),
    _flag("--xid-count-window-size -x", "", "For DCGM_EXP_XID_ERRORS_COUNT.", default=300_000, **_MS),
    _flag("--clock-events-count-window-size", "", "For DCGM_EXP_CLOCK_EVENTS_COUNT.", default=300_000, **_MS),
    _flag("--web-config-file", "", "Prometheus's file for TLS and passwords.", metavar="FILE", type=FILE),
    _flag("--web-systemd-socket", "*SYSTEMD_SOCKET", "Listen on the socket that systemd passes."),
    _flag("--log-format", "", "text or json.", metavar="FORMAT", type=click.Choice(["text", "json"]), default="text"),
    _flag("--debug", "", "Log more."),
]

# What these ask for happens anyway.
_NEEDLESS = [
    _flag("--kubernetes-gpu-id-type", metavar="TYPE", type=click.Choice(["uid", "device-name"])),
    _flag("--disable-startup-validate", "DISABLE_STARTUP_VALIDATE"),
    _flag("--enable-gpu-bind-unbind-watch"),
    _flag("--gpu-bind-unbind-poll-interval", metavar="TIME"),
]

WITHOUT_EFFECT = [
    _flag("--kubernetes-enable-dra", "KUBERNETES_ENABLE_DRA"),
    _flag("--fake-gpus", "*USE_FAKE_GPUS"),
    *map(_flag, ("--enable-dcgm-log", "--enable-pprof", "--dump-enabled", "--dump-compression")),
    *(_flag(name, metavar="VALUE") for name in ("--dcgm-log-level", "--dump-directory", "--dump-retention")),
]


class _GoCommand(click.Command):
    """Go takes one dash or two before any name, and =VALUE after any, booleans too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name.lstrip("-"): option for option in self.params for name in option.opts}
        rewritten: list[str] = []
        switches = {}
        pending = iter(args)
        for argument in pending:
            name, equals, value = argument.lstrip("-").partition("=")
            option = options.get(name) if argument.startswith("-") else None
            if not isinstance(option, click.Option):
                rewritten.append(argument)
            elif not option.is_flag:
                given = value if equals else next(pending, None)
                rewritten += [option.opts[0], *([] if given is None else [given])]
            elif equals and value.lower() not in _TRUE + _FALSE:
                raise click.UsageError(f"{argument}: write true or false.", ctx)
            else:
                switches[option.name or ""] = value.lower() not in _FALSE
        rest = super().parse_args(ctx, rewritten)
        ctx.params.update(switches)
        return rest


def exporter_command(function: Callable[..., None]) -> click.Command:
    return click.command(cls=_GoCommand, params=[*_USED, *_NEEDLESS, *WITHOUT_EFFECT])(function)
