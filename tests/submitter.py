"""Submits many detached jobs from one process, which spares each of them Python's start and Aliquot's imports.

python -m tests.submitter reads a job from each line of its input, and answers each on a line of its output.
"""

import json
import sys

from aliquot.host.detached.detach import detach_job
from aliquot.host.request import RunOptions
from aliquot.support.errors import AliquotError

COMMAND = [sys.executable, "-m", __spec__.name]


def submit(submitter, command, **options):
    """Returns the job's number, or else the text of the refusal. None if the submitter has been killed."""
    try:
        submitter.stdin.write(json.dumps([[str(word) for word in command], options]) + "\n")
        submitter.stdin.flush()
    except BrokenPipeError:
        return None
    answer = submitter.stdout.readline()
    return json.loads(answer) if answer else None


def main():
    for line in sys.stdin:
        command, options = json.loads(line)
        try:
            answer = detach_job(command, RunOptions(detach=True, **options), say=lambda text: None)
        except AliquotError as error:
            answer = str(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
