"""The webhook's certificate: read from files, or made here and kept in a Secret that schedulers may share."""

import asyncio
import logging
import ssl
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.names import split_name
from aliquot.kube.server.serving import server_tls

LIFETIME = timedelta(days=365)
INTERVAL_S = 10
RETRY_S = 1
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/aliquot"

_log = logging.getLogger(__name__)


class Pair(msgspec.Struct, frozen=True):
    """A Secret's data. msgspec reads and writes bytes as base64, as the API does."""

    certificate: bytes = msgspec.field(default=b"", name="tls.crt")
    key: bytes = msgspec.field(default=b"", name="tls.key")
    trusted: bytes = msgspec.field(default=b"", name="ca.crt")


class _Secret(msgspec.Struct):
    metadata: dict[str, Any]
    data: Pair = Pair()


class _Source(ABC):
    """Where the certificate comes from."""

    tls: ssl.SSLContext

    @abstractmethod
    async def refresh(self, api: Api) -> None:
        """Bring `tls` up to date."""

    @asynccontextmanager
    async def renewing(self, api: Api) -> AsyncIterator[ssl.SSLContext]:
        """Yield a TLS context, and keep it up to date while the block runs.

        This waits for the first refresh to succeed, since an installer may make the webhooks after this pod.
        """
        await self._refresh_until_done(api)
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self._keep_refreshing(api))
            yield self.tls
            task.cancel()

    async def _keep_refreshing(self, api: Api) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            await self._refresh_until_done(api)

    async def _refresh_until_done(self, api: Api) -> None:
        reported = ""
        while True:
            try:
                return await self.refresh(api)
            except (ApiError, OSError) as error:
                if str(error) != reported:
                    reported = str(error)
                    _log.warning("can't update the webhook's certificate yet: %s", reported)
                await asyncio.sleep(RETRY_S)


class Files(_Source):
    """A certificate that someone else renews, as cert-manager does."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._certificate = certificate
        self._key = key
        self.tls = server_tls(certificate, key)

    async def refresh(self, api: Api) -> None:
        certificate = await asyncio.to_thread(self._certificate.read_bytes)
        key = await asyncio.to_thread(self._key.read_bytes)
        pair = Pair(certificate, key)
        # A failed load would leave the real context with half of the new pair.
        _load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pair)
        _load(self.tls, pair)


class CertificateRotator(_Source):
    """Keeps `tls` valid for the Service that has the Secret's name, and the webhooks trusting it."""

    def __init__(self, secret: str) -> None:
        namespace, name = split_name(secret, "Secret")
        self._path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        self._host = f"{name}.{namespace}.svc"
        self._served = Pair()  # what `tls` holds
        self._published = Pair()  # what the webhooks trusted after the last refresh
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)

    async def refresh(self, api: Api) -> None:
        # Both writes name the version that was read, so of two schedulers one wins and the other follows.
        # The webhooks are read first, so that an older bundle can't be written over a newer one.
        webhooks = await api.get(WEBHOOKS, dict[str, Any])
        pair = await self._renew_secret(api)
        await self._publish(api, webhooks, pair)
        if pair != self._served and self._may_serve(pair):
            _load(self.tls, pair)
            self._served = pair
        self._published = pair

    async def _renew_secret(self, api: Api) -> Pair:
        """Return the Secret's pair, after replacing it if it is no longer good."""
        secret = await api.get(self._path, _Secret)
        now = datetime.now(UTC)
        if is_good(secret.data, self._host, now):
            return secret.data
        pair = issue(self._host, now, previous=self._served.certificate or secret.data.certificate)
        await api.patch(self._path, {"metadata": _version(secret.metadata), "data": pair}, _Secret)
        _log.info("made a certificate for %s", self._host)
        return pair

    async def _publish(self, api: Api, webhooks: dict[str, Any], pair: Pair) -> None:
        """Have every webhook of the configuration trust the pair."""
        hooks = webhooks.get("webhooks", [])
        bundle = msgspec.to_builtins(pair.trusted)
        if all(hook["clientConfig"].get("caBundle") == bundle for hook in hooks):
            return
        for hook in hooks:
            hook["clientConfig"]["caBundle"] = bundle
        await api.patch(WEBHOOKS, {"metadata": _version(webhooks["metadata"]), "webhooks": hooks}, dict)

    def _may_serve(self, pair: Pair) -> bool:
        """While the old pair is still trusted, every API server gets until the next refresh to learn of the new."""
        old = self._served.certificate
        if old and old in pair.trusted:
            return pair == self._published
        return True


def is_good(pair: Pair, host: str, now: datetime) -> bool:
    """Whether the pair is whole, is for this host, and has a third of its life left."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False
    start = certificate.not_valid_before_utc
    end = certificate.not_valid_after_utc
    renew_at = end - (end - start) / 3
    return (
        key.public_key() == certificate.public_key()
        and pair.certificate in pair.trusted
        and host in names.get_values_for_type(x509.DNSName)
        and start <= now < renew_at
    )


def issue(host: str, now: datetime, previous: bytes = b"") -> Pair:
    """Make a self-signed certificate, so that there is no authority's key to guard.

    The `previous` certificate stays in the trusted bundle, since it is served for a while yet.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"aliquot-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(issuer_name=name, subject_name=name, public_key=key.public_key(), serial_number=serial)
        .not_valid_before(now - timedelta(hours=1))  # Clocks differ.
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Pair(certificate, private, certificate + previous)


def _load(tls: ssl.SSLContext, pair: Pair) -> None:
    with tempfile.NamedTemporaryFile() as file:  # ssl reads only files.
        file.write(pair.certificate + b"\n" + pair.key)
        file.flush()
        tls.load_cert_chain(file.name)


def _version(metadata: dict[str, Any]) -> dict[str, str]:
    return {"resourceVersion": metadata["resourceVersion"]}
