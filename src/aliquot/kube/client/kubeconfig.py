"""Reads kubeconfig files and merges them as kubectl does."""

import logging
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger
from msgspec import Struct

from aliquot.support.decoding import decode_text
from aliquot.support.documents import read_settings
from aliquot.support.errors import InputError
from aliquot.support.schema import ForeignSection
from aliquot.support.text import printable, without_file_marks

_SECTIONS = ("clusters", "contexts", "users")
_log = logging.getLogger(__name__)


class _Cluster(ForeignSection, rename="kebab"):
    insecure_skip_tls_verify: bool | None = None

    unused_keys = (
        "server",
        "tls-server-name",
        "certificate-authority",
        "certificate-authority-data",
        "proxy-url",
        "disable-compression",
        "extensions",
    )


class _Context(ForeignSection):
    unused_keys = ("cluster", "user", "namespace", "extensions")


class _User(ForeignSection):
    unused_keys = (
        "client-certificate",
        "client-certificate-data",
        "client-key",
        "client-key-data",
        "token",
        "tokenFile",
        "as",
        "as-uid",
        "as-groups",
        "as-user-extra",
        "username",
        "password",
        "auth-provider",
        "exec",
        "extensions",
    )


class _NamedCluster(Struct):
    name: Any
    cluster: _Cluster | None = None


class _NamedContext(Struct):
    name: Any
    context: _Context | None = None


class _NamedUser(Struct):
    name: Any
    user: _User | None = None


class _Kubeconfig(ForeignSection):
    clusters: list[_NamedCluster] | None = None
    contexts: list[_NamedContext] | None = None
    users: list[_NamedUser] | None = None

    unused_keys = ("apiVersion", "kind", "current-context", "preferences", "extensions")


class _Files(KubeConfigMerger):
    """The library would read only the locale's encoding, and take the last file's current context."""

    def load_config(self, path: str) -> None:
        document = _read(path)
        self.config_files[path] = document
        if self.config_merged is None:
            self.config_merged = ConfigNode(path, {section: [] for section in _SECTIONS}, path)
        merged = self.config_merged.value

        # The first file that sets something wins.
        if context := document.get("current-context"):
            merged.setdefault("current-context", context)
        for section in _SECTIONS:
            for entry in document.get(section) or []:
                if all(known["name"] != entry["name"] for known in merged[section]):
                    merged[section].append(ConfigNode(f"{path}/{entry['name']}", entry, path))


def loader_for(paths: str) -> KubeConfigLoader:
    """Return a loader for the current context. `paths` are separated by colons, as in KUBECONFIG."""
    files = _Files(paths)
    # A login that is renewed has to be saved, since its old refresh token no longer works.
    return KubeConfigLoader(files.config, config_base_path=None, config_persister=files.save_changes)


def _read(path: str) -> dict[str, Any]:
    text = without_file_marks(decode_text(Path(path).read_bytes()))
    try:
        # Not `load_documents`, which leaves booleans as text: this document may be saved again for kubectl to read.
        document: dict[str, Any] = yaml.safe_load(text) or {}
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: {error.problem}") from None
    typed, strays = read_settings(document, _Kubeconfig)
    for stray in strays:
        _log.warning("%s", printable(f"{path}: {stray}"))

    # The library would take any text for true, and so "false" in quotes would turn off the check of certificates.
    for entry, named in zip(document.get("clusters") or [], typed.clusters or [], strict=True):
        if named.cluster and named.cluster.insecure_skip_tls_verify is not None:
            entry["cluster"]["insecure-skip-tls-verify"] = named.cluster.insecure_skip_tls_verify
    return document
