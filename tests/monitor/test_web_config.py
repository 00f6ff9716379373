import asyncio
import base64
import json
import ssl
import urllib.error
import urllib.request

import bcrypt
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from aliquot.monitor.web_config import WebConfig
from tests.exporter import start_exporter
from tests.helpers import aliquot, eventually


def issue(folder):
    """Writes a new certificate, and returns a client that trusts it alone."""
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    authority.configure_trust(context)
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))


def test_tls_and_passwords_guard_every_page_and_the_certificate_renews(lab, tmp_path):
    client = issue(tmp_path)
    settings = {
        "tls_server_config": {"cert_file": "tls.pem", "key_file": "tls.pem"},
        "basic_auth_users": {"prom": bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()},
    }
    (tmp_path / "web.yml").write_text(json.dumps(settings))
    url = start_exporter(lab, "--web-config-file", tmp_path / "web.yml").url.replace("http", "https")

    def status(path, pair=None):
        headers = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"} if pair else {}
        try:
            return client.open(urllib.request.Request(url + path, headers=headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    assert eventually(lambda: status("/health"), ignoring=OSError) == 200
    for path in ("/metrics", "/", "/api/v1/snapshot"):
        pairs = (b"prom:secret", None, b"prom:wrong", b"other:secret", b"prom:" + b"x" * 200)
        assert [status(path, pair) for pair in pairs] == [200, 401, 401, 401, 401]
    client = issue(tmp_path)
    assert status("/health") == 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("basic_auth_users: {prom: plain}", "not a bcrypt hash"),
        ("basic_auth_users:\n  prom:\n", "basic_auth_users.prom is not a bcrypt hash"),
        ("tls_server_config: {cert_file: a, key_file: b, client_allowed_sans: [x]}", "client_allowed_sans"),
        ("tls_server_config: {cert_file: a, key_file: b}", "No such file"),
    ],
)
def test_a_setting_that_would_not_hold_is_refused(tmp_path, text, message):
    (tmp_path / "web.yml").write_text(text)
    assert (
        message in aliquot("exporter", "-a", "127.0.0.1:9", "--web-config-file", tmp_path / "web.yml", status=2).stderr
    )


def test_a_flood_of_passwords_is_turned_away_but_one_accepted_before_is_not(tmp_path):
    users = {"prom": bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()}
    guard = WebConfig(json.dumps({"basic_auth_users": users}).encode(), tmp_path).guard

    async def ask(pair):
        request = make_mocked_request("GET", "/metrics", {"Authorization": f"Basic {base64.b64encode(pair).decode()}"})
        try:
            response = await guard(request, lambda _: asyncio.sleep(0, web.Response()))
        except web.HTTPError as refusal:
            response = refusal
        return response.status, response.headers.get("Retry-After")

    async def flood():
        assert await ask(b"prom:secret") == (200, None)
        # Each starts before the loop can hear that the first hash is done.
        answers = await asyncio.gather(*map(ask, [b"prom:wrong"] * 20 + [b"prom:secret"]))
        assert answers == [(401, None)] * 16 + [(429, "1")] * 4 + [(200, None)]
        assert await ask(b"prom:wrong") == (401, None)

    asyncio.run(flood())
