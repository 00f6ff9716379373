"""Commands that hold others."""

import click

from aliquot.support.errors import suggestion


class Group(click.Group):
    """A group whose help has headings, and that suggests a command when one is mistyped."""

    def summaries(self, ctx: click.Context) -> dict[str, dict[str, str]]:
        """Return each command's summary, by the heading that help lists it under and then by its name."""
        summaries = {name: command.get_short_help_str(limit=200) for name, command in self.commands.items()}
        return {"Commands": summaries}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = self.summaries(ctx)
        width = max(len(name) for summaries in sections.values() for name in summaries)
        for heading, summaries in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        typed = args[0]
        is_completing = ctx.resilient_parsing
        if typed not in names and not typed.startswith("-") and not is_completing:
            ctx.fail(f"there is no command {typed[:40]!r}.{suggestion(typed, names)}")
        return super().resolve_command(ctx, args)
