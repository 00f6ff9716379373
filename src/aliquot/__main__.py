"""Starts the `aliquot` command."""

import gc


def main() -> None:
    gc.disable()  # Importing makes no garbage, and every job waits for it.
    from aliquot.cli.main import main as run_command
    from aliquot.support.streams import prepare_streams

    prepare_streams()
    gc.freeze()
    gc.enable()
    run_command()


if __name__ == "__main__":
    main()
