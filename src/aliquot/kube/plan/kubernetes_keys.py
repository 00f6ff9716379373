"""The keys that Kubernetes allows in a pod, in its controllers and in a list.

kubernetes_keys.txt has a line for each type: its name, then its keys, with `=TYPE` after those that hold keys of
their own. It is made from the models of kubernetes-asyncio, which take longer to import than a plan takes to run.
To renew it, run `python -m tests.kube.plan.kubernetes_keys`.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path

from aliquot.support.keys import Layout

TABLE = Path(__file__).with_suffix(".txt")


def kubernetes_layout(kind: str) -> Layout:
    return _layouts()[kind]


@cache
def _layouts() -> dict[str, Layout]:
    layouts: dict[str, Layout] = defaultdict(Layout)
    for line in TABLE.read_text().splitlines():
        name, *entries = line.split()
        for entry in entries:
            key, _, inner = entry.partition("=")
            layouts[name].keys[key] = layouts[inner] if inner else None
    # Passing over an unknown key in these would drop a request for devices, or whole pods.
    layouts["ResourceRequirements"].strict = True
    layouts["List"].strict = True
    return dict(layouts)
