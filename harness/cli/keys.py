"""`harness keys` and `harness open`: getting in."""

from typing import TYPE_CHECKING, Any

import click

from harness.cli.terminal import json_option, note, print_json, show, show_table, when, with_client

if TYPE_CHECKING:
    from harness.client.clients import Client

BROWSER_SECONDS = 60


@click.group()
def keys() -> None:
    """Manage API keys."""


@keys.command("list")
@json_option
@with_client
def list_keys(client: "Client", as_json: bool) -> None:
    """The keys, without their tokens."""
    listed = client.keys()
    rows = ((key.id, key.tenant_id, ",".join(key.scopes), when(key.created_at), key.name) for key in listed.keys)
    show_table(listed, as_json, "ID TENANT SCOPES MADE NAME", rows)


@keys.command()
@click.argument("name")
@click.option(
    "--scope", type=click.Choice(["runs:read", "runs:write", "admin"]), default="runs:write", show_default=True
)
@click.option("--tenant", default="", help="Default: yours.")
@click.option("--days", type=click.FloatRange(0, 36_500, min_open=True), help="Until it expires. Default: never.")
@json_option
@with_client
def create(client: "Client", name: str, scope: Any, tenant: str, days: float | None, as_json: bool) -> None:
    """Make a key, and print its token. That cannot be had again."""
    from datetime import UTC, datetime, timedelta

    key = client.create_key(
        name, [scope], tenant_id=tenant, expires_at=datetime.now(UTC) + timedelta(days) if days else None
    )
    if as_json:
        print_json(key)
    else:
        note(key.id, dim=True)
        click.echo(key.token)


@keys.command()
@click.argument("key_id")
@json_option
@with_client
def revoke(client: "Client", key_id: str, as_json: bool) -> None:
    """Revoke a key."""
    client.revoke_key(key_id)
    show({"revoked": key_id}, as_json)


@click.command("open")
@click.argument("run_id", default="")
@click.option("--print", "only_print", is_flag=True, help="Print the link, which holds your key, and open nothing.")
@with_client
def open_console(client: "Client", run_id: str, only_print: bool) -> None:
    """Open the console in a browser, signed in."""
    client.server()
    if only_print:
        click.echo(link_to(client, run_id))
    elif not open_browser(link_to(client, run_id)):
        raise click.ClickException("no browser came; `harness open --print` gives a link to paste into one")


def link_to(client: "Client", run_id: str) -> str:
    """A browser sends no fragment, so the key is in no server's or proxy's log."""
    from urllib.parse import urlencode

    return f"{client.url}/#" + urlencode({"token": client.token} | ({"to": f"/runs/{run_id}"} if run_id else {}))


def open_browser(link: str) -> bool:
    """Other users can read a browser's command line, so that gets a link which leads to the real one once."""
    import secrets
    import threading
    import webbrowser
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    path = f"/{secrets.token_urlsafe()}"
    unused, followed = {path: link}, threading.Event()

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            target = unused.pop(self.path, "")
            self.send_response(303 if target else 404)
            self.send_header("location", target)
            self.end_headers()
            if target:
                followed.set()

        def log_message(self, *_: object) -> None: ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return webbrowser.open(f"http://127.0.0.1:{server.server_port}{path}") and followed.wait(BROWSER_SECONDS)
