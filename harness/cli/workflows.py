"""`harness workflows`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from harness.cli.runs import detach_option, follow, see_through
from harness.cli.terminal import json_option, limit_option, note, pairs, safe, show, show_table, when, with_client

if TYPE_CHECKING:
    from harness.client.clients import Client

args_option = click.option(
    "--arg", "args", multiple=True, metavar="NAME=VALUE", help="A value that is JSON is taken as that."
)


def _see_through(client: "Client", start: Callable[[], Any], as_json: bool, detach: bool, after: str = "") -> None:
    result = client.get_workflow_run(see_through(client, start, as_json, detach, after)).result_json
    if not as_json:
        click.echo(safe(result) if sys.stdout.isatty() else result)


@click.group()
def workflows() -> None:
    """List, start, follow and resume workflows."""


@workflows.command("list")
@json_option
@with_client
def list_workflows(client: "Client", as_json: bool) -> None:
    """The workflows that can be started: scripts and YAML."""
    scripts, files = client.workflows(), client.workflows(yaml=True)
    for problem in (*scripts.problems, *files.problems):
        note(f"not loaded: {problem}", fg="yellow")
    listed = scripts.workflows + files.workflows
    show_table({"workflows": listed}, as_json, "NAME DESCRIPTION", ((each.name, each.description) for each in listed))


@workflows.command()
@click.argument("name")
@args_option
@detach_option
@json_option
@with_client
def start(client: "Client", name: str, args: tuple[str, ...], detach: bool, as_json: bool) -> None:
    """Start a workflow, follow it, and print its result. It exits as `harness run` does."""
    is_yaml = name in (each.name for each in client.workflows(yaml=True).workflows)
    _see_through(client, lambda: client.start_workflow(name, pairs(args), yaml=is_yaml), as_json, detach)


@workflows.command("runs")
@click.option("--status", default="")
@limit_option
@json_option
@with_client
def list_runs(client: "Client", status: str, limit: int, as_json: bool) -> None:
    """The newest runs of workflows."""
    both = [run for yaml in (False, True) for run in client.workflow_runs(yaml=yaml, status=status, limit=limit).runs]
    runs = sorted(both, key=lambda run: run.created_at, reverse=True)[:limit]
    rows = ((run.id, run.status, when(run.created_at), run.workflow_name) for run in runs)
    show_table({"runs": runs}, as_json, "ID STATUS STARTED WORKFLOW", rows)


@workflows.command("show")
@click.argument("run_id")
@json_option
@with_client
def show_run(client: "Client", run_id: str, as_json: bool) -> None:
    """A run's status and result."""
    show(client.get_workflow_run(run_id), as_json)


@workflows.command()
@click.argument("run_id")
@json_option
@with_client
def tail(client: "Client", run_id: str, as_json: bool) -> None:
    """Show a run from its start to its end. Ctrl-C leaves it going."""
    follow(client, client.get_workflow_run(run_id).id, as_json)


@workflows.command()
@click.argument("run_id")
@args_option
@detach_option
@json_option
@with_client
def resume(client: "Client", run_id: str, args: tuple[str, ...], detach: bool, as_json: bool) -> None:
    """Try a run that failed again, repeating nothing that finished."""
    has_ended = client.get_workflow_run(run_id).status != "running"
    after = [*client.workflow_events(run_id)][-1].id if has_ended else ""
    _see_through(client, lambda: client.resume_workflow(run_id, pairs(args) or None), as_json, detach, after)


@workflows.command()
@click.argument("run_id")
@json_option
@with_client
def cancel(client: "Client", run_id: str, as_json: bool) -> None:
    """Cancel a run, and wait for it to end."""
    client.cancel_workflow(run_id)
    show({"run_id": run_id, "status": client.wait_workflow(run_id).status}, as_json)
