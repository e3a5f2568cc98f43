"""`harness run`, `runs` and `conversations`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.cli.terminal import (
    json_option,
    limit_option,
    note,
    pairs,
    print_json,
    safe,
    show,
    show_table,
    when,
    with_client,
)

if TYPE_CHECKING:
    from harness.client.clients import Client

detach_option = click.option("--detach", "-d", is_flag=True, help="Print its id, and do not follow it.")


def follow(client: "Client", run_id: str, as_json: bool) -> NoReturn:
    from harness.cli.watching import Watcher

    sys.exit(Watcher(client, run_id, as_json=as_json, keyboard=None).follow())


def see_through(client: "Client", start: Callable[[], Any], as_json: bool, detach: bool, after: str = "") -> str:
    """Start something and follow it, or exit with its code. Returns its id if it completed here."""
    from harness.cli.keyboard import Keyboard
    from harness.cli.watching import Watcher

    client.server()  # With no server there, say so at once. From now on one that goes away is waited for.
    client.patience = 60
    with _ctrl_c_held_back() as interrupted:
        started = start()
    if detach and not interrupted:
        print_json(started) if as_json else click.echo(started.run_id)
        sys.exit(0)
    note(started.run_id, dim=True)
    watcher = Watcher(client, started.run_id, as_json=as_json, keyboard=Keyboard(), after=after)
    if code := watcher.cancel() if interrupted else watcher.follow():
        sys.exit(code)
    return str(started.run_id)


@contextmanager
def _ctrl_c_held_back() -> Iterator[list[int]]:
    """Until we have a run's id we cannot cancel it. A second Ctrl-C is not held back."""
    pressed: list[int] = []

    def hold(number: int, frame: object) -> None:
        pressed.append(number)
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, hold)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)


@click.command()
@click.argument("prompt", nargs=-1, required=True)
@click.option("--model", "-m")
@click.option("--profile", "-p")
@click.option("--conversation", "-c", "conversation_id", help="Any name. The run gets that conversation's history.")
@click.option(
    "--approval", "-a", type=click.Choice(["none", "destructive", "all"]), help="Which calls to ask you about."
)
@click.option("--network", is_flag=True, default=None, help="Let its commands use the network.")
@click.option("--max-cost", "max_cost_usd", type=click.FloatRange(0, min_open=True), metavar="USD")
@click.option("--set", "more", multiple=True, metavar="FIELD=VALUE", help="Any other field of a run.")
@detach_option
@json_option
@with_client
def run(
    client: "Client", prompt: tuple[str, ...], more: tuple[str, ...], detach: bool, as_json: bool, **given: Any
) -> None:
    """Run an agent on PROMPT, or with - on standard input.

    Exits with 0 if it completed, 1 if it failed or reached a limit, 3 if someone cancelled it, 4 if it could not
    be started, and 130 after Ctrl-C, which cancels it.
    """
    import msgspec
    from msgspec.structs import replace

    from harness.shapes.requests import RunRequest

    text = sys.stdin.buffer.read() if prompt == ("-",) else " ".join(prompt).encode(errors="surrogateescape")
    permissions = {name: value for name in ("approval", "network") if (value := given.pop(name))}
    fields = (
        pairs(more) | {name: value for name, value in given.items() if value} | {"prompt": text.decode("utf-8-sig")}
    )
    try:
        asked = msgspec.convert(fields, RunRequest)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from error
    asked = replace(asked, permissions=replace(asked.permissions, **permissions))
    see_through(client, lambda: client.start(asked), as_json, detach)


@click.group()
def runs() -> None:
    """List, show, follow, fork and cancel runs."""


@runs.command("list")
@click.option("--status", default="")
@click.option("--conversation", "-c", "conversation_id", default="")
@limit_option
@json_option
@with_client
def list_runs(client: "Client", as_json: bool, **filters: Any) -> None:
    """The newest runs."""
    page = client.runs(**filters)
    rows = ((r.id, r.status, when(r.created_at), f"${r.cost_totals.cost_usd_total:.4f}", r.prompt) for r in page.runs)
    show_table(page, as_json, "ID STATUS STARTED COST PROMPT", rows)


@runs.command("show")
@click.argument("run_id")
@json_option
@with_client
def show_run(client: "Client", run_id: str, as_json: bool) -> None:
    """A run's status, output and cost."""
    show(client.get_run(run_id), as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client
def tail(client: "Client", run_id: str, as_json: bool) -> None:
    """Show a run from its start to its end. Ctrl-C leaves it going."""
    follow(client, client.get_run(run_id).id, as_json)


@runs.command()
@click.argument("run_id")
@click.option("--step", type=click.IntRange(0), required=True, help="The last step to keep.")
@click.option("--prompt", default="", help="What to say there instead.")
@click.option("--model", "-m", default="")
@detach_option
@json_option
@with_client
def fork(client: "Client", run_id: str, step: int, prompt: str, model: str, detach: bool, as_json: bool) -> None:
    """Start a run from the history after a step of another."""
    see_through(client, lambda: client.fork(run_id, step, prompt=prompt, model=model), as_json, detach)


@runs.command()
@click.argument("run_id")
@json_option
@with_client
def cancel(client: "Client", run_id: str, as_json: bool) -> None:
    """Cancel a run, and wait for it to end."""
    client.cancel(run_id)
    show({"run_id": run_id, "status": client.wait(run_id).status}, as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client
def attach(client: "Client", run_id: str, as_json: bool) -> None:
    """Follow a run as `harness run` does: answer its questions, or cancel it with Ctrl-C."""
    from harness.shapes.runs import Accepted

    see_through(client, lambda: Accepted(client.get_run(run_id).id, ""), as_json, detach=False)


@click.group()
def conversations() -> None:
    """List, show, search and erase conversations."""


@conversations.command("list")
@limit_option
@json_option
@with_client
def list_conversations(client: "Client", limit: int, as_json: bool) -> None:
    """The latest conversations."""
    listed = client.conversations(limit=limit)
    rows = ((each.id, when(each.updated_at), each.message_count, each.title) for each in listed.conversations)
    show_table(listed, as_json, "ID UPDATED MESSAGES TITLE", rows)


@conversations.command("show")
@click.argument("conversation_id")
@json_option
@with_client
def show_conversation(client: "Client", conversation_id: str, as_json: bool) -> None:
    """A conversation's messages."""
    said = client.messages(conversation_id)
    if as_json:
        print_json(said)
    for message in () if as_json else said.messages:
        lines = [message.content, *(f"● {call.name} {call.arguments}" for call in message.tool_calls)]
        click.echo(click.style(f"{message.role}: ", bold=True) + safe("\n".join(filter(None, lines))))


@conversations.command()
@click.argument("words", nargs=-1, required=True)
@limit_option
@json_option
@with_client
def search(client: "Client", words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Search all that was said."""
    import html
    import re

    found = client.search(" ".join(words), limit=limit)
    rows = ((hit.conversation_id, hit.role, html.unescape(re.sub("</?b>", "", hit.snippet))) for hit in found.results)
    show_table(found, as_json, "CONVERSATION ROLE TEXT", rows)


@conversations.command()
@click.argument("conversation_id")
@click.confirmation_option(prompt="Erase it for good?")
@json_option
@with_client
def delete(client: "Client", conversation_id: str, as_json: bool) -> None:
    """Erase a conversation, with its runs."""
    client.messages(conversation_id)  # Erasing a misspelt name would seem to work.
    show(client.delete_conversation(conversation_id), as_json)
