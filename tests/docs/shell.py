"""Finds the commands in the manual and in help, and checks them against the real parser."""

import re
import shlex
import textwrap
from itertools import groupby

import click

from aliquot.cli.main import aliquot as root
from tests.helpers import ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def commands(page):
    """Each line of its shell blocks, with continuations joined and comments gone."""
    blocks = [text for language, text in FENCE.findall(PAGES[page].read_text()) if language == "sh"]
    return [line for block in blocks for line in lines(block)]


def lines(block):
    joined = re.sub(r"\\\n *", "", textwrap.dedent(block))
    uncommented = [re.sub(r"(^|\s)#.*", "", line).strip() for line in joined.splitlines()]
    return [line for line in uncommented if line]


def calls(line):
    """The words of each program that the line starts, without the variables that it sets."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, group in groupby(lexer, lambda word: word in ("|", "||", "&", "&&", ";")):
        words = [] if is_operator else list(group)
        while words and re.match(r"\w+=", words[0]):
            words.pop(0)
        words = words[: next((at for at, word in enumerate(words) if word in (">", ">>", "<")), None)]
        for inner in re.findall(r"\$\((.*)\)", " ".join(words)):
            yield from calls(inner)
        while words:
            yield words
            words = words[words.index("--") + 1 :] if "--" in words else []


def parsed(line):
    """The context of each aliquot command in the line. It raises what the parser would print."""
    found = []
    for name, *words in calls(line):
        if name == "aliquot":
            command, context = root, click.Context(root, info_name=name, **root.context_settings)
            while isinstance(command, click.Group):
                name, command, words = command.resolve_command(context, words)
                if isinstance(command, click.Group):
                    context = click.Context(command, context, name)
            found.append(command.make_context(name, words, context))
    return found


def every_command(command=root, parent=None, name="aliquot"):
    context = click.Context(command, parent, name, **command.context_settings)
    yield context
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from every_command(command.get_command(context, child), context, child)
