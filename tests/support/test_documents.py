import json
import random

import pytest
import yaml

from aliquot.support.documents import MAX_BYTES, load_documents
from aliquot.support.errors import InputError

CLEAN = "kind: Pod\nspec:\n  containers:\n    - name: main\n      limits:\n        gpu: on\n"
LOADED = {"kind": "Pod", "spec": {"containers": [{"name": "main", "limits": {"gpu": "on"}}]}}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\n\n \n").encode(),
        CLEAN.replace("  ", "\t").encode(),
        CLEAN.replace("  ", "\xa0\xa0").encode(),
        CLEAN.replace(": ", ":\xa0").encode(),
        f"# caf\xe9\n{CLEAN}".encode("cp1252"),
        f"---\n---\n{CLEAN}status:\n---\n# nothing\n".encode(),
        json.dumps(LOADED, indent="\t").encode("utf-8-sig"),
    ],
)
def test_files_as_people_save_them(data):
    assert load_documents(data) == [LOADED]


def test_several_json_values_and_merged_anchors():
    assert load_documents('{"a": 1}\n{"b": 2}') == [{"a": 1}, {"b": 2}]
    assert load_documents("a: &x {k: v}\nb: {<<: *x, l: w}")[0]["b"] == {"k": "v", "l": "w"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [1\nc: 2", "line 3"),
        ("a: 1\na: 2", "line 2: a appears twice"),
        ('{"a": 1, "a": 2}', "appears twice"),
        ("[" * 100_000, "nested more than"),
        ("[" * 100 + "]" * 100, "nested more than"),
        ("a: " + "{a: " * 100_000, "nested more than"),
        (BOMB, "once aliases are expanded"),
        ("a: &a [*a]", "contains itself"),
        ("a: !!python/object/apply:os.getpid []", "line 1"),
        ("a: !!int x", "not YAML"),
        ("a:\n    b:\n\tc: 1", "how wide a tab is"),
        (" " * (MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        load_documents(text)


def test_any_value_survives_and_any_damage_is_an_input_error():
    rng = random.Random(2)

    def value(depth):
        if depth == 0 or rng.random() < 0.3:
            return "".join(rng.choices("ab :#-'\"{é1\n", k=rng.randrange(1, 6)))
        items = [value(depth - 1) for _ in range(rng.randrange(1, 4))]
        return items if rng.random() < 0.5 else {f"k{n}": item for n, item in enumerate(items)}

    refused = 0
    for _ in range(300):
        document = {"root": value(4)}
        data = bytearray(rng.choice([yaml.safe_dump, json.dumps])(document).encode())
        assert load_documents(bytes(data)) == [document]
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.choice(b"\0\t\n&*![]{}:,'\"\xff%?")
        try:
            load_documents(bytes(data))
        except InputError:
            refused += 1
    assert refused > 100
