import pytest

from aliquot.flow.importing.launches import without_launches

HEAD = "@workflow\ndef main(): pass\n"


@pytest.mark.parametrize(
    "rest",
    [
        "if __name__ == '__main__':\n    main()\n",
        "@workflow\ndef outer(): main()\nother = workflow(lambda: main())\nprint(main.name)\n",
        "fast = main.function\nfast.cache_clear()\n",
    ],
)
def test_a_file_that_starts_nothing_is_left_as_it_is(rest):
    assert without_launches(HEAD + rest) == HEAD + rest


@pytest.mark.parametrize(
    ("rest", "kept"),
    [
        ("r = main()\nbest = r[0]\nprint(best)\nN = 2\ndef later(): pass\n", "\n\n\nN = 2\ndef later(): pass\n"),
        ("N = 1\nmain()\nN = 2\n@workflow\ndef main(): 2\n", "N = 1\n\n\n\n\n"),
        ("for n in (1, 2):\n    main.with_options(force=True)(n)\n", "\n\n"),
        ("def go(): main()\nN = 'é'; go()\ntext = open('out').read()\n", "def go(): main()\nN = 'é'; \n\n"),
    ],
)
def test_a_launch_and_what_follows_from_it_are_left_out(rest, kept):
    assert without_launches(HEAD + rest) == HEAD + kept
