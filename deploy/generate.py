"""Writes the chart's copy of what `aliquot manifest` defines, and the chart as one manifest. Run `make chart`."""

import subprocess
from pathlib import Path

import yaml

from aliquot.config.config import Config
from aliquot.config.dra import DraSettings
from aliquot.kube import manifests
from aliquot.kube.access import access, agent_policy, dra_access
from aliquot.kube.objects.injection import WEBHOOK_PATH
from aliquot.kube.rightsize_access import rightsize_access
from aliquot.kube.webhook.policies import Json, policies
from aliquot.podspec.resource_names import ResourceNames
from aliquot.vendors.registry import all_vendors

DEPLOY = Path(__file__).parent
HEADER = "# Written by `make chart`. Don't edit it.\n"
KUBERNETES = "1.34.3"


def chart_files() -> dict[Path, str]:
    """The templates fill in the words in capitals."""
    roles = [each for each in access("NAMESPACE") if each["kind"] == "ClusterRole"]
    with_dra = Config(dra=DraSettings(enabled=True))
    documents = {
        "rules": {role["metadata"]["name"]: role["rules"] for role in roles},
        "policies": [*policies("NAMESPACE"), *agent_policy("NAMESPACE")],
        "webhooks": _webhooks(Config()),
        "webhooks-with-dra": _webhooks(with_dra),
        "dra-access": dra_access("NAMESPACE"),
        "rightsize-access": rightsize_access("NAMESPACE"),
        "device-classes": manifests.device_classes(with_dra),
    }
    return {
        DEPLOY / f"chart/generated/{name}.yaml": HEADER + yaml.safe_dump(document, sort_keys=False, width=10_000)
        for name, document in documents.items()
    }


def _webhooks(config: Config) -> list[Json]:
    hooks = manifests.webhooks(config, "NAMESPACE", WEBHOOK_PATH, b"")["webhooks"]
    return [_with_blanks(hook, config) for hook in hooks]


def _with_blanks(hook: Json, config: Config) -> Json:
    """Put a word in capitals for each part of a webhook that depends on the configuration."""
    names = ResourceNames(config)
    of_vendors = "|".join(vendor.resource_pattern for vendor in all_vendors())
    blanks = {
        names.pattern: f"^({of_vendors}OTHER_NAMES)",
        names.left_pattern: "^(LEFT_NAMES)$",
        str(config.platforms.translated_schedulers()): "[TRANSLATED_SCHEDULERS]",
    }
    for condition in hook["matchConditions"]:
        for text, blank in blanks.items():
            condition["expression"] = condition["expression"].replace(text, blank)
    return hook | {"clientConfig": {"service": {"path": hook["clientConfig"]["url"]}}}


def manifest() -> str:
    command = ["helm", "template", "aliquot", str(DEPLOY / "chart"), "--namespace=aliquot-system", "--skip-tests"]
    rendered = subprocess.check_output([*command, f"--kube-version={KUBERNETES}"], text=True)
    labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "aliquot-system", "labels": labels}}
    return HEADER + yaml.safe_dump(namespace) + "".join(f"{line}\n" for line in rendered.splitlines() if line.strip())


if __name__ == "__main__":
    for path, text in chart_files().items():
        path.write_text(text)
    (DEPLOY / "aliquot.yaml").write_text(manifest())
