"""The `harnessd` program."""

import gc
import os
from typing import TYPE_CHECKING

import click

from harness.errors import StartupError

if TYPE_CHECKING:
    from harness.workflows.workflow import Workflow


@click.command()
@click.version_option(package_name="harness-server")
def main() -> None:
    """Serve the agent API until SIGTERM or Ctrl-C.

    \b
    Settings are environment variables, or keys in HARNESS_HOME/config.toml. The main ones:
      OPENAI_API_KEY, OPENAI_BASE_URL, HARNESS_MODEL   the model
      HARNESS_WORKSPACE   where agents work (the current directory)
      HARNESS_HOME        the log and admin.key (~/.harness)
      HARNESS_ADDR        where to listen (127.0.0.1:8080)
    """
    try:
        serve_forever()
    except StartupError as error:
        raise click.ClickException(str(error)) from error


def serve_forever(*workflows: "Workflow") -> None:
    """Be `harnessd`, with these workflows too. It ends the process when it stops."""
    gc.disable()  # Imports leave little garbage, and looking for it is a sixth of the start.
    try:
        from harness.app import open_services, serve
        from harness.cli.process import run_until_signal
        from harness.settings import load_settings
    finally:
        gc.freeze()
        gc.enable()
    settings = load_settings(os.environ)
    run_until_signal(
        settings, open_services(settings, workflows), lambda services, stop: serve(settings, services, stop)
    )


if __name__ == "__main__":
    main()
