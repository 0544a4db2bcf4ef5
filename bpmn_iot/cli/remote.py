"""What the commands that talk to a server share."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import click

from bpmn_iot.cli.failures import WAITING
from bpmn_iot.cli.output import emit, json_option, note, say
from bpmn_iot.cli.tables import Column, records_table
from bpmn_iot.client import DEFAULT_URL, PAGE, Client, ClientError, Json, Refused

# What to type next, by a refusal's code or status. The server knows nothing of these commands.
_HINTS: dict[str | int, str] = {
    401: "Give it with --token, or in BPMN_IOT_TOKEN.",
    "instances-running": "That is the option --cancel.",
    "process-not-found": "`bpmn-iot deployment list` shows the ids of the processes.",
    "incident-not-found": "`bpmn-iot incident list` shows their ids.",
    "set-aside-not-found": "`bpmn-iot set-aside list` shows their ids.",
    "not-an-edge": "Give the edge's own address with --server.",
    "job-not-found": "`bpmn-iot job list` shows their ids.",
}

limit_option = click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="COUNT",
    default=100,
    show_default=True,
    help="The most to list; 0 lists all.",
)

idempotency_option = click.option(
    "--idempotency-key", metavar="KEY", help="With the same key again, nothing happens twice."
)


@dataclass(frozen=True, slots=True)
class Remote:
    client: Client
    as_json: bool

    def listing(
        self,
        path: tuple[str, ...],
        columns: Mapping[str, Column],
        empty: str,
        *,
        limit: int = 0,
        wrap: Collection[str] = (),
        **query: object,
    ) -> None:
        """Print a list of the API as a table, or as JSON while its pages arrive."""
        items = self.client.items(*path, limit=min(limit + 1, PAGE) if limit else PAGE, **query)
        wanted = islice(items, limit or None)
        if self.as_json:
            for item in wanted:
                emit(item)
        elif found := list(wanted):
            records_table(columns, found, wrap=wrap)
        else:
            note(empty)
        if next(items, None):
            note(f"There are more than these {limit}. --limit 0 lists them all.")

    def report(self, reply: Json, done: Callable[[Json], str]) -> None:
        """Print the reply to a command, which its fragment's server may have yet to run."""
        pending = reply.get("status") == "pending"
        if self.as_json:
            emit(reply)
        elif pending:
            awaited = reply.get("node") or "the server that runs its fragment"
            say(f"The command is stored, and waits for {awaited}.")
            say(f"To see what becomes of it: bpmn-iot command {reply['command']}")
        else:
            say(done(reply))
        if pending:
            raise click.exceptions.Exit(WAITING)


def remote_command(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--server`, `--token` and `--json`, and hand them over as the first argument."""

    @click.option(
        "--server",
        metavar="URL",
        envvar="BPMN_IOT_SERVER",
        default=DEFAULT_URL,
        show_default=True,
        show_envvar=True,
        help="Any server of the cluster.",
    )
    @click.option("--token", envvar="BPMN_IOT_TOKEN", show_envvar=True, help="The server's token.")
    @json_option
    @functools.wraps(function)
    def connected(server: str, token: str | None, as_json: bool, **arguments: Any) -> None:
        with Client(server, token) as client:
            try:
                function(Remote(client, as_json), **arguments)
            except Refused as refusal:
                if hint := _HINTS.get(refusal.code) or _HINTS.get(refusal.status):
                    raise ClientError(f"{refusal} {hint}") from None
                raise

    return connected
