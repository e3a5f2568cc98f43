"""What every command that talks to a server shares: the client, errors, and printing other people's text."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import click

from harness.errors import StartupError

FAILED, CANCELLED, NO_SERVICE, INTERRUPTED = 1, 3, 4, 130
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
START_ONE = "Start one with `harnessd`, or set HARNESS_URL. `harness demo` needs no server and no key."
FIND_A_KEY = "Set HARNESS_TOKEN to an API key. The server's first is in its HARNESS_HOME/admin.key."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)


class NoService(click.ClickException):
    exit_code = NO_SERVICE


def safe(text: str) -> str:
    """A model's or a tool's text must not steer the terminal, or hide part of what is to be approved."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = safe(" ".join(text[: 10 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def note(text: str, **style: Any) -> None:
    click.secho(safe(text), err=True, **style)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a client as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        from harness.client.clients import Client
        from harness.client.exchange import ApiError, Unreachable

        try:
            with Client(patience=0) as client:
                command(client, **options)
        except Unreachable as error:
            raise NoService(f"{error}\n{START_ONE}") from error
        except ApiError as error:
            raise NoService(safe(f"{error}\n{FIND_A_KEY}" if error.code == "unauthorized" else str(error))) from error
        except (StartupError, UnicodeError) as error:
            raise click.UsageError(str(error)) from error
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)

    return run


def print_json(value: object) -> None:
    import msgspec

    text = msgspec.json.encode(value).decode()
    click.echo(UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def show(value: Any, as_json: bool) -> None:
    """A struct, field by field."""
    import msgspec

    if as_json:
        return print_json(value)
    for name, field in msgspec.to_builtins(value).items():
        if field not in ("", None):
            text = field if isinstance(field, str) else msgspec.json.encode(field).decode()
            click.echo(f"{click.style(name, bold=True)}: {safe(text)}")
    return None


def show_table(whole: object, as_json: bool, columns: str, rows: Iterable[Sequence[object]]) -> None:
    """Ids are never cut. In a pipe it is one line for each row, with tabs."""
    if as_json:
        return print_json(whole)
    cells = [[one_line(str(cell), 300) for cell in row] for row in rows]
    if not cells:
        note("There are none.", dim=True)
    elif not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in cells))
    else:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        *fixed, last = columns.split()
        widths = (max(len(name), *(len(row[at]) for row in cells)) for at, name in enumerate(fixed))
        headings = (Column(name, min_width=width, no_wrap=True) for name, width in zip(fixed, widths, strict=True))
        table = Table(*headings, Column(last, no_wrap=True, ratio=1), box=None, pad_edge=False, expand=True)
        for row in cells:
            table.add_row(*map(Text, row))
        Console().print(table, crop=False)
    return None


def when(moment: str) -> str:
    """In local time."""
    from datetime import datetime

    return "-" if moment.startswith("0001") else f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def pairs(given: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE options. A value that is JSON is taken as that."""
    import json

    found = {}
    for each in given:
        name, equals, text = each.partition("=")
        if not equals:
            raise click.UsageError(f"expected NAME=VALUE, got {each!r}")
        try:
            found[name] = json.loads(text)
        except ValueError:
            found[name] = text
    return found
