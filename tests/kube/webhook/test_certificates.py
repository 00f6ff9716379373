import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from aliquot.kube.webhook.certificates import Files, Pair, is_good, issue
from tests.helpers import aliquot

HOST, NOW = "aliquot-scheduler.ours.svc", datetime.now(UTC)


def handshake(server_tls, trusted):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = ssl.create_default_context(cadata=trusted.decode()).wrap_bio(back, there, server_hostname=HOST)
    for side in (client, server_tls.wrap_bio(there, back, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return ssl.DER_cert_to_PEM_cert(client.getpeercert(binary_form=True)).encode()


def test_a_certificate_is_replaced_when_old_damaged_or_for_another_host():
    pair = issue(HOST, NOW)
    assert is_good(pair, HOST, NOW + timedelta(days=240))
    assert not is_good(pair, HOST, NOW + timedelta(days=245))
    assert not is_good(pair, "other.svc", NOW)
    for damaged in (Pair(), replace(pair, key=issue(HOST, NOW).key), replace(pair, trusted=b"")):
        assert not is_good(damaged, HOST, NOW)


def test_renewed_files_are_served_and_half_renewed_ones_are_not(tmp_path):
    old = issue(HOST, NOW)
    new = issue(HOST, NOW, old.certificate)
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    certificate.write_bytes(old.certificate)
    key.write_bytes(old.key)
    files = Files(certificate, key)

    certificate.write_bytes(new.certificate)
    with pytest.raises(ssl.SSLError):
        asyncio.run(files.refresh(None))
    assert handshake(files.tls, new.trusted) == old.certificate

    key.write_bytes(new.key)
    asyncio.run(files.refresh(None))
    assert handshake(files.tls, new.trusted) == new.certificate


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((), "one certificate"),
        (("--tls-secret=a:b", "--tls-key=k"), "one certificate"),
        (("--tls-secret=a/b",), "NAME"),
    ],
)
def test_the_scheduler_needs_one_source(arguments, says):
    assert says in aliquot("scheduler", *arguments, status=2).stderr
