"""Which workload a pod belongs to, going by its name. That is all that a metric says of it."""

import re

from aliquot.podspec.pod import Metadata

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes' alphabet for generated names, which can't spell a word
# A Deployment's hash, a CronJob's time, a Job's index or a workflow task's id, and then the pod's own part;
# or a StatefulSet's ordinal.
_POD_SUFFIX = re.compile(rf"(?:-{_RANDOM}{{6,10}}|-\d{{8}}(?:-\d+)?|-\d+|-[0-9a-f]{{16}})?-{_RANDOM}{{5}}$|-\d+$")
_LONGEST_PREFIX = 58  # Kubernetes cuts a generateName to this, and adds five characters.
_CUT_SHORT = re.compile(rf"(.{{{_LONGEST_PREFIX}}}){_RANDOM}{{5}}")


def workload_name(namespace: str, pod_name: str, holder: str) -> str:
    """Return NAMESPACE/NAME/HOLDER, where the holder is a container or a written claim's request."""
    name = _POD_SUFFIX.sub("", pod_name) or pod_name
    if cut_short := _CUT_SHORT.fullmatch(name):
        name = cut_short[1]
    return f"{namespace}/{name}/{holder}"


def likely_name(metadata: Metadata) -> str:
    """Return a pod's name. At admission it may have none yet, and this is one like the one that it will get."""
    return metadata.name or metadata.generate_name[:_LONGEST_PREFIX] + "bbbbb"
