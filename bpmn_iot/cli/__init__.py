"""The `bpmn-iot` command. A command's module is imported only when that command runs."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from bpmn_iot.cli import secrets
from bpmn_iot.cli.failures import explained
from bpmn_iot_engine.suggestions import did_you_mean

# By section of the help: each command, the module that defines it, and its line in the help.
_SECTIONS = {
    "Without a server": {
        "demo": ("demo", "Run a sample on real servers, in a temporary folder."),
        "validate": ("validate", "List every problem of diagrams or packages."),
        "run": ("run", "Run a diagram here and show what happened."),
        "split": ("split", "Show or write the fragments of a diagram."),
        "package": ("package", "Write diagrams and their fragments as one zip."),
        "device": ("device", "List, read, write and watch devices."),
        "store": ("store", "Back up a store, or copy it to another."),
    },
    "With a server": {
        "serve": ("serve", "Run a server."),
        "deploy": ("deploy", "Check, split and package a diagram, and deploy it."),
        "undeploy": ("deployment", "Remove an application or a process."),
        "deployment": ("deployment", "List, show and download deployments."),
        "instance": ("instance", "Start, inspect and control instances."),
        "message": ("message", "Publish a message."),
        "signal": ("message", "Send a signal."),
        "job": ("job", "List, fetch and answer jobs, and run scripts on a node."),
        "incident": ("incident", "List and retry incidents."),
        "losses": ("losses", "List the totals of what was dropped."),
        "set-aside": ("losses", "List, replay and discard commands that nothing could run."),
        "command": ("command", "Show what became of a command that had to wait."),
        "pipeline": ("pipeline", "Watch pipelines, and the sources of processes."),
        "node": ("cluster", "List, show, drain and remove servers."),
        "fragment": ("cluster", "Show where fragments run, and how they have moved."),
        "ring": ("cluster", "Show each server's share, and what losing it would move."),
        "token": ("token", "Make, list and revoke tokens."),
        "audit": ("audit", "List who has changed what."),
        "export": ("export", "Write history as CSV."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        secrets.remember(ctx, args)
        with secrets.hidden_in_usage_errors(ctx):
            return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        unknown = args[0] not in _COMMANDS and not ctx.resilient_parsing
        if unknown and (hint := did_you_mean(args[0], _COMMANDS)):
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        with secrets.hidden_in_usage_errors(ctx), explained():
            return super().invoke(ctx)


@click.group("bpmn-iot", cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bpmn-iot", prog_name="bpmn-iot")
def main() -> None:
    """Run BPMN 2.0 diagrams for IoT, split by lane over a ring of servers."""
