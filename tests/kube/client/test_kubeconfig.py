"""Kubeconfig files as people save them. No server is asked."""

import asyncio
import ssl

import pytest

from aliquot.kube.client.credentials import find_access
from aliquot.support.errors import InputError

KUBECONFIG = """\
current-context: first
contexts:
- name: first
  context: {cluster: first, user: me}
clusters:
- name: first
  cluster:
    server: https://127.0.0.1:6443
    insecure-skip-tls-verify: false
users:
- name: me
  user: {token: made-up}
"""
EXPECTED = ("https://127.0.0.1:6443", ["Bearer made-up"], ssl.CERT_REQUIRED)


def read(path):
    async def run():
        access = await find_access(path)
        async with access.session:
            headers = await access.headers()
            return access.url, list(headers.values()), access.session.connector._ssl.verify_mode

    return asyncio.run(run())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_it_is_read_in_each_encoding(path, encoding, caplog):
    path.write_text("# Zoë's\n" + KUBECONFIG, encoding, newline="\r\n")
    assert read(path) == EXPECTED
    assert not caplog.messages


@pytest.mark.parametrize(("value", "mode"), [('"false"', ssl.CERT_REQUIRED), ("true", ssl.CERT_NONE)])
def test_only_true_turns_off_the_check_of_certificates(path, value, mode):
    path.write_text(KUBECONFIG.replace("false", value))
    assert read(path)[2] == mode


def test_a_word_that_is_neither_true_nor_false_is_refused(path):
    path.write_text(KUBECONFIG.replace("false", "false."))
    with pytest.raises(InputError, match="insecure-skip-tls-verify: expected bool"):
        read(path)


def test_the_first_file_with_a_current_context_chooses_the_cluster(tmp_path, monkeypatch):
    files = {"empty": "", "a": KUBECONFIG, "b": KUBECONFIG.replace("first", "second").replace("6443", "7443")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in files))
    assert read(None) == EXPECTED


def test_a_token_file_may_end_with_a_newline_but_holds_nothing_else(path, tmp_path):
    path.write_text(KUBECONFIG.replace("token: made-up", "tokenFile: token"))
    (tmp_path / "token").write_bytes(b"made-up\r\n")
    assert read(path) == EXPECTED
    (tmp_path / "token").write_text("made-up", "utf-8-sig")
    with pytest.raises(InputError, match="not one line of ASCII"):
        read(path)


def test_a_key_that_has_no_effect_is_named(path, caplog):
    path.write_text(KUBECONFIG.replace("token:", "Token:"))
    assert read(path)[1] == []
    assert caplog.messages == [f"{path}: users[0].user: unknown key Token. Did you mean token?"]
