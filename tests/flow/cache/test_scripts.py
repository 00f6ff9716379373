"""Only what is certainly a comment is left out of a shell task's hash."""

import random
import subprocess

from aliquot.flow import shell
from aliquot.flow.cache.scripts import essence

LINES = [
    *("", "# note", "  # it's", "echo a # b", "echo a#b", "echo '# a' # b", 'echo "a # b"', "echo $# ${#x}"),
    *("echo ${x:- # a}", "echo \\ # a", "echo $'\\' # a'", "echo 'a\n# b\n\nc'", 'echo "a\n# b"', "echo a \\\n# b"),
    *("cat <<E\n# a\n\nE", "echo `echo a # b`", "echo $((16#f)) # a", "x=(a # b\n c); echo ${x[1]}"),
]


def output(script):
    return subprocess.run(["bash", "-c", script], capture_output=True).stdout


def test_a_script_does_the_same_without_what_is_left_out():
    chance = random.Random(1)
    for _ in range(100):
        task = shell("random", "\n".join(["true", *chance.sample(LINES, 3)]))
        assert output(essence(task)) == output(task.body), task.body


def test_comments_and_blank_lines_are_left_out():
    assert essence(shell("plain", "# a\n\necho '#' ${b}   # c")) == "echo '#' ${b}"
