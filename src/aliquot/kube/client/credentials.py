"""Where the API server is, and how to prove who we are."""

import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from aliquot.support.errors import InputError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Access(NamedTuple):
    url: str
    session: aiohttp.ClientSession
    headers: Callable[[], Awaitable[dict[str, str]]]  # asked for each call, since tokens expire
    proxy: str | None = None
    tls_server_name: str | None = None
    namespace: str = "default"


async def find_access(kubeconfig: Path | None) -> Access:
    """Use the given kubeconfig, or else the pod's service account, or else kubectl's usual file."""
    in_pod = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ
    try:
        return _service_account() if in_pod else await _from_kubeconfig(kubeconfig)
    except Exception as error:  # The loader lets out whatever its parser, a plugin or OpenSSL raised.
        reason = " ".join(str(error).split()).rstrip(".")
        if in_pod:
            raise InputError(f"{_ACCOUNT}: {reason}. Mount the pod's service account, or give --kubeconfig.") from None
        raise InputError(f"{kubeconfig or 'kubeconfig'}: {reason}. Give a working one with --kubeconfig.") from None


def _service_account() -> Access:
    """Read the pod's credentials directly: importing kubernetes-asyncio would add 40 MiB on every node."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    if ":" in host:
        host = f"[{host}]"  # IPv6
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default, which older clusters' authorities fail.
    token = (_ACCOUNT / "token").read_text()

    async def headers() -> dict[str, str]:
        nonlocal token
        with suppress(OSError):
            token = (_ACCOUNT / "token").read_text()
        return {"Authorization": f"Bearer {token.strip()}"}

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls), read_bufsize=2**21)
    # The chart's own pods project only a token and a certificate.
    namespace_file = _ACCOUNT / "namespace"
    namespace = namespace_file.read_text().strip() if namespace_file.exists() else "default"
    return Access(f"https://{host}:{port}", session, headers, namespace=namespace)


def _kubeconfig_files(path: Path | None) -> list[str]:
    """Raise InputError if there is no kubeconfig. The loader would call a missing file an invalid one."""
    files = [str(path)] if path else os.environ.get("KUBECONFIG", "~/.kube/config").split(":")
    if not any(os.path.exists(os.path.expanduser(file)) for file in files):
        raise InputError("there is no such file" if path else f"there is none at {' or '.join(files)}")
    return files


async def _from_kubeconfig(path: Path | None) -> Access:
    files = _kubeconfig_files(path)
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject

    from aliquot.kube.client.kubeconfig import loader_for

    settings: Any = Configuration()
    loader = loader_for(":".join(files))
    await loader.load_and_set(settings)
    current: Any = loader.current_context
    namespace = str(current["context"].get("namespace") or "default")

    async def headers() -> dict[str, str]:
        schemes = await settings.auth_settings()
        # A tokenFile usually ends with a newline, which no header may have.
        return {scheme["key"]: scheme["value"].strip() for scheme in schemes.values()}

    for value in (await headers()).values():
        if not (value.isascii() and value.isprintable()):
            raise InputError("the token is not one line of ASCII. Remove any line break or byte order mark from it")

    # aiohttp would look for a proxy and a .netrc at every call, on another thread.
    settings.trust_env = False
    session = RESTClientObject(settings).pool_manager
    proxy = settings.proxy or _proxy_to(settings.host)
    return Access(settings.host, session, headers, proxy, settings.tls_server_name, namespace)


def _proxy_to(url: str) -> str | None:
    """Return the proxy that HTTPS_PROXY and NO_PROXY choose for this server."""
    from urllib.request import getproxies, proxy_bypass

    server = urlsplit(url)
    if proxy_bypass(server.hostname or ""):
        return None
    proxy = getproxies().get(server.scheme, "")
    return proxy if proxy.startswith("http://") else None
