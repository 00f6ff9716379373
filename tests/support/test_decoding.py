import random

import pytest

from aliquot.support.decoding import decode_text
from aliquot.support.documents import load_toml
from aliquot.support.errors import InputError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_path_keeps_its_accent(encoding):
    assert load_toml('path = "/data/Müller"'.encode(encoding)) == {"path": "/data/Müller"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_survives_however_short_or_odd(encoding):
    rng = random.Random(1)
    texts = ["", "1,°C\n", "# coding: cp1252\né\n"]
    texts += ["".join(rng.choices('abc :\n,#"1+é°ü\x1b', k=rng.randrange(30))) for _ in range(200)]
    for text in texts:
        assert decode_text(text.encode(encoding)) == text


def test_bytes_that_are_no_text_are_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        decode_text(b"name: \x81\x8d")
