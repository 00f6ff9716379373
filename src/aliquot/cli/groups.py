"""Commands that hold others."""

import click

from aliquot.support.errors import suggestion


class Group(click.Group):
    def summaries(self, ctx: click.Context) -> dict[str, dict[str, str]]:
        """By heading and then by command."""
        return {"Commands": {name: command.get_short_help_str(200) for name, command in self.commands.items()}}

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
        if args[0] not in names and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0][:40]!r}.{suggestion(args[0], names)}")
        return super().resolve_command(ctx, args)
