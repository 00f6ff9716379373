"""What the manual and the help say exists, does."""

import re

import click
import pytest

from tests.docs.shell import FENCE, PAGES, commands, every_command, lines, parsed

CONTEXTS = {context.command_path: context for context in every_command()}


def prose(path):
    return FENCE.sub("", path.read_text())


@pytest.mark.parametrize("path", CONTEXTS)
def test_help_has_an_example_that_parses(path):
    context = CONTEXTS[path]
    (block,) = re.findall(r"^  Examples?:\n((?:    .*\n)+)", context.get_help() + "\n", re.MULTILINE)
    shown = [found.command_path for line in lines(block) for found in parsed(line)]
    assert any(f"{each} ".startswith(f"{path} ") for each in shown)


def test_options_are_explained_and_name_what_they_take():
    for path, context in CONTEXTS.items():
        for option in context.command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert option.help, (path, option.opts)
                assert option.is_flag or option.metavar or isinstance(option.type, click.Choice), (path, option.opts)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_in_a_page_parse(page):
    for line in commands(page):
        assert bool(parsed(line)) or not re.search(r"(^|[|&] |-- )aliquot ", line), line
    # In prose they may be fragments, with placeholders.
    for text in re.findall(r"`(aliquot [^`]+)`", prose(PAGES[page])):
        words = " ".join(text.split()).partition(" -- ")[0].split()
        paths = [" ".join(words[:size]) for size in (3, 2, 1)]
        context = next(CONTEXTS[path] for path in paths if path in CONTEXTS)
        rest = [word.strip("[]") for word in words[len(context.command_path.split()) :]]
        options = {name for option in context.command.get_params(context) for name in option.opts}
        assert {word for word in rest if word.startswith("-")} <= options, text
        assert not isinstance(context.command, click.Group) or set(rest) <= options, text


@pytest.mark.parametrize("page", PAGES)
def test_no_shell_block_hides_under_another_name(page):
    for language, text in FENCE.findall(PAGES[page].read_text()):
        assert language in ("sh", "", "python", "yaml", "toml", "json", "groovy"), language
        assert language or not re.search(r"^ *(\$|aliquot|make|kubectl|helm) ", text, re.MULTILINE), text


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(PAGES[page])):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], link


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"].read_text())) == PAGES.keys() - {
        "README.md",
        "CONTRIBUTING.md",
    }
