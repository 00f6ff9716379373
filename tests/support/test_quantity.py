import random
from fractions import Fraction

import pytest

from aliquot.support.errors import InputError
from aliquot.support.quantity import device_memory_mib, parse_quantity


@pytest.mark.parametrize(
    ("raw", "mib"),
    [
        (3000, 3000),
        ("3k", 3000),
        ("3e3", 3000),
        (3000.0, 3000),
        ("16Gi", 16384),
        ("1.5Gi", 1536),
        ("512Mi", 512),
        ("16Ki", 16384),
        ("16G", 15259),
        (16_000_000_000, 15259),
        (17179869184, 16384),
        ("2000m", 2),
    ],
)
def test_device_memory(raw, mib):
    assert device_memory_mib(parse_quantity(raw)) == mib


def test_the_memory_factor_scales_numbers_but_not_sizes():
    assert [device_memory_mib(parse_quantity(raw), 1024) for raw in (4, "4Gi")] == [4096, 4096]


@pytest.mark.parametrize(
    "raw", ["", "16GB", "16 Gi", "3K", "-1", "0.5", "1e999", "9" * 5000, "2M", 999_999_999, "\u0663"]
)
def test_unclear_device_memory_is_refused(raw):
    with pytest.raises(InputError):
        device_memory_mib(parse_quantity(raw))


def test_every_spelling_of_a_number_has_its_value():
    rng = random.Random(1)
    units = {
        "m": Fraction(1, 1000),
        "": 1,
        "k": 1000,
        "M": 10**6,
        "Ki": 1024,
        "Gi": 2**30,
        "e2": 100,
        "E-1": Fraction(1, 10),
    }
    for _ in range(500):
        hundredths, suffix = rng.randrange(10**6), rng.choice(list(units))
        text = f"{hundredths // 100}.{hundredths % 100:02}{suffix}"
        assert parse_quantity(text).value == Fraction(hundredths, 100) * units[suffix]
