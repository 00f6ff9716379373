"""`aliquot completion`."""

import os

import click

from aliquot.support.errors import InputError

_SHELLS = ["bash", "zsh", "fish"]


@click.command()
@click.argument("shell", type=click.Choice(_SHELLS), required=False)
def command(shell: str | None) -> None:
    """Print the script with which Tab completes commands, options and their values. By default it is for $SHELL.

    Run the line for your shell once, and then open a new one.

    \b
    Examples:
      aliquot completion bash >> ~/.bashrc
      aliquot completion zsh >> ~/.zshrc
      aliquot completion fish >> ~/.config/fish/config.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS:
        raise InputError("$SHELL is not bash, zsh or fish. Name one, as in aliquot completion bash.")
    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    root = click.get_current_context().find_root().command
    script = completer(root, ctx_args={}, prog_name="aliquot", complete_var="_ALIQUOT_COMPLETE").source()
    if shell == "zsh":  # A plain zsh starts with its completion system off.
        script = f"(( $+functions[compdef] )) || {{ autoload -Uz compinit && compinit }}\n{script}"
    print(f"\n{script}")  # The file that it is added to may not end its last line.
