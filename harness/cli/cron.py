"""`harness cron`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from harness.cli.terminal import json_option, limit_option, show, show_table, when, with_client

if TYPE_CHECKING:
    from harness.client.clients import Client
    from harness.shapes.automation import JobRequest


def _asking(**fields: Any) -> "JobRequest":
    from harness.shapes.automation import JobRequest

    return JobRequest(**fields)


@click.group()
def cron() -> None:
    """Manage scheduled jobs. Each is named by its name or id."""


@cron.command("list")
@json_option
@with_client
def list_jobs(client: "Client", as_json: bool) -> None:
    """The jobs."""
    listed = client.jobs()
    rows = ((j.name, j.status, j.schedule, when(j.next_run_at), j.execution_config) for j in listed.jobs or ())
    show_table(listed, as_json, "NAME STATUS SCHEDULE NEXT WHAT", rows)


@cron.command()
@click.argument("name")
@click.argument("schedule")
@click.option("--prompt", help="For a run.")
@click.option("--command", help="For a shell.")
@click.option("--timezone", help="Default: UTC.")
@click.option("--timeout", "timeout_seconds", type=int, help="For a command, in seconds.")
@click.option("--conversation", "-c", "conversation_id")
@json_option
@with_client
def add(client: "Client", prompt: str | None, command: str | None, as_json: bool, **fields: Any) -> None:
    """Add a job. SCHEDULE is five cron fields in quotes, or such as @daily."""
    if bool(prompt) == bool(command):
        raise click.UsageError("give either --prompt or --command")
    kind, config = ("harness", {"prompt": prompt}) if prompt else ("shell", {"command": command})
    show(client.create_job(_asking(execution_type=kind, execution_config=config, **fields)), as_json)


@cron.command()
@click.argument("name")
@limit_option
@json_option
@with_client
def history(client: "Client", name: str, limit: int, as_json: bool) -> None:
    """A job's latest executions."""
    listed = client.executions(name, limit=limit)
    rows = (
        (when(e.started_at), e.status, e.run_id or "-", e.error or e.output_summary) for e in listed.executions or ()
    )
    show_table(listed, as_json, "STARTED STATUS RUN OUTPUT", rows)


def _on_one_job(verb: str, summary: str, act: "Callable[[Client, str], object]") -> None:
    @cron.command(verb, help=summary)
    @click.argument("name")
    @json_option
    @with_client
    def command(client: "Client", name: str, as_json: bool) -> None:
        show(act(client, name) or {"deleted": name}, as_json)


_on_one_job("show", "A job.", lambda client, name: client.get_job(name))
_on_one_job("run", "Execute a job now.", lambda client, name: client.run_job(name))
_on_one_job("pause", "Pause a job.", lambda client, name: client.update_job(name, _asking(status="paused")))
_on_one_job("resume", "Resume a job.", lambda client, name: client.update_job(name, _asking(status="active")))
_on_one_job("delete", "Delete a job.", lambda client, name: client.delete_job(name))
