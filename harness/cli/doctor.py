"""`harness doctor`."""

import asyncio

import click

from harness.cli.terminal import FAILED, START_ONE, print_json, safe
from harness.client.clients import Client
from harness.client.exchange import Unreachable
from harness.connection import is_local
from harness.errors import StartupError
from harness.shapes.server import Check, Diagnosis


def examine(client: Client, as_json: bool) -> None:
    try:
        checks = [Check("server", True, f"version {client.server().version} at {client.url}"), *client.checks().checks]
    except Unreachable:
        checks = [Check("server", False, f"none answers at {client.url}. {START_ONE}")]
        checks += asyncio.run(_without_a_server()) if is_local(client.url) else []
    if as_json:
        print_json(Diagnosis(checks))
    for check in () if as_json else checks:
        mark = click.style("ok  ", fg="green") if check.ok else click.style("FAIL", fg="red")
        click.echo(f"{mark} {check.name:<10} {safe(check.detail)}")
    if not all(check.ok for check in checks):
        raise SystemExit(FAILED)


async def _without_a_server() -> list[Check]:
    """What one that was started here would find, or why it would not start."""
    from harness.app import open_services
    from harness.operations.diagnosis import diagnose
    from harness.settings import load_settings

    try:
        async with open_services(load_settings()) as services:
            return (await diagnose(services.world, services.providers)).checks
    except StartupError as error:
        return [Check("startup", False, str(error))]
