"""`harness replay`: recordings as tests of a configuration, with no server, key or network."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import click

from harness.agent.replay.live_tools import first_other_result
from harness.agent.replay.report import drift_report
from harness.agent.replay.rollout import MAX_BYTES, BadRollout, load
from harness.agent.replay.today import configuration_for
from harness.app import make_sandbox, make_shelves, own_tools, standard_tools
from harness.catalog.shelves import Shelves
from harness.cli.terminal import one_line
from harness.decoding import read_bytes
from harness.errors import BadFile, HarnessError
from harness.events.database import files_of
from harness.events.fact import DEFAULT_TENANT
from harness.settings import Settings
from harness.tools.builtin import BUILTIN
from harness.tools.places import Places
from harness.tools.tool import Tool, by_name
from harness.workflows.workflow import Registry


def replay_files(settings: Settings, files: Sequence[Path], workspace: Path | None, live_tools: bool) -> bool:
    folder = workspace or settings.workspace_paths.get(DEFAULT_TENANT) or Path.cwd()
    sandbox = make_sandbox(settings, [settings.home_path, *files_of(settings.database_path)])
    # No run works here, so only the workspace is real.
    shelves = make_shelves(settings, Places({DEFAULT_TENANT: folder}, folder, folder, []), sandbox)
    own = own_tools(settings)

    async def check_all() -> bool:
        passed = True
        for file in files:
            try:
                problem = await _problem(file, own, folder, shelves, live_tools)
            except (BadFile, BadRollout, HarnessError) as error:
                problem = str(error)
            click.echo(f"{file}: {one_line(problem, 10_000) or 'no drift'}")
            passed = passed and not problem
        return passed

    return asyncio.run(check_all())


async def _problem(file: Path, own: dict[str, Tool], folder: Path, shelves: Shelves, live_tools: bool) -> str:
    rollout = load(read_bytes(file, MAX_BYTES))
    report = drift_report(
        rollout, standard_tools(Registry()) | own, await configuration_for(rollout, shelves, str(folder), None)
    )
    if not report["integrity"]["matched"]:
        return "; ".join(report["integrity"]["mismatches"])
    difference = report["drift"]["first_difference"]
    if live_tools and not difference:
        difference = await first_other_result(rollout, by_name(BUILTIN) | own, folder, shelves.sandbox)
    return f"step {difference.step}, {difference.part}: {difference.detail}" if difference else ""
