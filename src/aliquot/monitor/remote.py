"""Asks an HTTP server that a user has named, with the credentials that they gave."""

import base64
import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from aliquot.support.errors import AliquotError, InputError

_MOST_REFUSAL_BYTES = 2**12


class Credentials(NamedTuple):
    login: tuple[str, str] | None = None  # a user and a password
    authority: Path | None = None  # the certificates to trust
    headers: Mapping[str, str] = {}


class RefusedError(AliquotError):
    def __init__(self, url: str, status: int, body: bytes) -> None:
        super().__init__(f"{url}: HTTP {status}.")
        self.status = status
        self.body = body


class Remote:
    def __init__(self, url: str, credentials: Credentials, *, flag: str, server: str, port: int) -> None:
        """`flag` and `server` are for messages, and `port` for an address with no scheme."""
        try:
            parts, host = _split(url, default_scheme="https" if credentials.authority else "http", default_port=port)
        except ValueError:
            raise InputError(f"{flag}: that is no HTTP address. Write one such as http://node-1:{port}.") from None
        path = parts.path.rstrip("/").removesuffix("/metrics")
        self.url = f"{parts.scheme}://{host}{path}"
        self._server = server
        self._headers = dict(credentials.headers)
        if login := credentials.login or _login_in(parts):
            token = base64.b64encode(":".join(login).encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {token}"
        self._tls: ssl.SSLContext | None = None
        if parts.scheme == "https":
            self._tls = _tls_context(credentials.authority)
        elif credentials.authority:
            raise InputError(f"--cacert is for TLS. Start {flag} with https://.")

    def get(self, path: str, timeout_s: float, most_bytes: int) -> tuple[bytes, http.client.HTTPMessage]:
        request = urllib.request.Request(self.url + path)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)  # A redirect may lead to another host.
        try:
            with urllib.request.urlopen(request, timeout=timeout_s, context=self._tls) as reply:
                return reply.read(most_bytes), reply.headers
        except urllib.error.HTTPError as error:
            with error:
                raise RefusedError(self.url, error.code, error.read(_MOST_REFUSAL_BYTES)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                problem = cause.verify_message.rstrip(".")
                hint = "Check the host's name, and give its authority with --cacert."
            else:
                problem = str(getattr(cause, "strerror", None) or cause)
                hint = f"Is {self._server} there, and on {request.type}?"
            raise AliquotError(f"{self.url}: {problem}. {hint}") from None


def _split(url: str, default_scheme: str, default_port: int) -> tuple[SplitResult, str]:
    """Return an address's parts, and its host and port without the login. Raise ValueError unless it is for HTTP."""
    has_scheme = "://" in url
    parts = urlsplit(url if has_scheme else f"{default_scheme}://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(url)
    host = parts.netloc.rpartition("@")[2]
    port = parts.port  # which refuses one that is no number
    if not port and not has_scheme:
        host += f":{default_port}"
    return parts, host


def _login_in(parts: SplitResult) -> tuple[str, str] | None:
    if not parts.username:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def _tls_context(authority: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise InputError(f"{authority}: {error.strerror}. Give the authority's certificate, in PEM.") from None
