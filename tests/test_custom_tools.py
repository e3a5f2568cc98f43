import shutil
import signal
from pathlib import Path

import pytest

from harness.errors import StartupError
from harness.tools.custom import load_tools
from tests.support.model import call, say, together
from tests.support.server import payloads, results, types
from tests.support.waiting import until

EXAMPLES = Path(__file__).parent.parent / "examples/tools"
HAZARDS = '''
import os, pathlib, threading
from harness import Context, tool

@tool(mutating=False)
def hang(context: Context) -> None:
    """Block for ever, the first time."""
    if not (mark := pathlib.Path(context.workspace.root, "hung")).exists():
        mark.touch()
        threading.Event().wait()

@tool(mutating=False)
def die() -> None:
    """Take the server down."""
    os._exit(3)
'''


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request["tools"]}


@pytest.fixture
def hazardous(own):
    (own.home / "tools").mkdir()
    (own.home / "tools/hazards.py").write_text(HAZARDS)
    return own


def test_the_example_tools_work_and_a_deferred_one_only_once_found(own, model):
    shutil.copytree(EXAMPLES, own.home / "tools")
    prompt = model.script(
        together(*(call("order_status", order=order) for order in (7, 8, "x")), call("refund", order=7)),
        call("find_tool", query="refund money"),
        call("refund", order=7, reason="broken"),
        say("done"),
    )
    events = own.start().api.play(prompt)
    found, missing, mistyped, activated, refunded = results(events)
    assert (found, missing) == ({"status": "shipped"}, {"error": "there is no order 8"})
    assert (
        "Expected `int`" in mistyped["error"]
        and payloads(events, "tool.call.blocked")[0]["reason"] == "tool_not_activated"
    )
    assert (activated["activated"], refunded) == (["refund"], "order 7 was refunded as broken")
    assert [each["tool"] for each in payloads(events, "tool.call.dispatched")] == ["refund"]
    assert ["refund" in offered(request) for request in model.requests[prompt]] == [False, False, True, True]

    listed = {each["name"]: each for each in own.api.get("/v1/tools").json()["tools"]}
    assert listed["refund"]["parameters"]["required"] == ["order"] and listed["refund"]["deferred"]
    assert (listed["bash"]["mutating"], listed["download"]["needs_network"]) == (True, True)
    own.api.play(named := model.script(say("ok")), allowed_tools=["refund"])
    assert "refund" in offered(model.requests[named][0])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef (", "line 2: SyntaxError"),
        ("from harness import tool\n@tool\ndef f(a): ...", "line 2: TypeError: the parameter a of f"),
        ("from harness import tool\n@tool\ndef bash(): ...", "bash is taken"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(StartupError, match=f"mine.py.*{message}"):
        load_tools(tmp_path, ["bash"])


def test_a_tool_that_hangs_holds_up_neither_others_nor_a_cancel_nor_the_exit(hazardous, model):
    run_id = hazardous.start().api.start(model.script(call("hang")))
    until((hazardous.workspace / "hung").exists)
    assert hazardous.api.play(model.script(call("ls"), say("ok")))[-1]["type"] == "run.completed"
    hazardous.api.post(f"/v1/runs/{run_id}/cancel")
    assert hazardous.api.events(run_id)[-1]["type"] == "run.cancelled"
    assert hazardous.stop(signal.SIGTERM) == 0


def test_commands_work_beside_a_tool_that_sets_a_default_socket_timeout(own, model):
    own.plant({"tools/net.py": "import socket\nsocket.setdefaulttimeout(30)\n"}).start()
    assert results(own.api.play(model.script(call("bash", command="echo hi"), say("ok"))))[0]["output"] == "hi"


def test_a_read_that_a_crash_cut_off_runs_again(hazardous, model):
    run_id = hazardous.start().api.start(model.script(call("hang"), say("done")))
    hazardous.api.wait_for(run_id, "tool.call.started")
    until((hazardous.workspace / "hung").exists)
    events = hazardous.crash_and_restart().api.events(run_id)
    assert "run.recovered" in types(events) and results(events) == [None]


def test_a_run_that_keeps_killing_the_server_is_given_up_and_the_others_go_on(hazardous, model):
    impatient = "import harness.agent.decide\nharness.agent.decide.MAX_CRASHES = 2"
    (hazardous.home / "tools/impatient.py").write_text(impatient)
    waiting = hazardous.start().api.start(model.script(call("ls"), say("done")), permissions={"approval": "all"})
    hazardous.api.wait_for(waiting, "tool.approval_required")
    killer = hazardous.api.start(model.script(call("die")), permissions={"approval": "all"})
    hazardous.api.wait_for(killer, "tool.approval_required")
    hazardous.api.post(f"/v1/runs/{killer}/approve")
    deaths = 0
    while deaths < 9 and not survives(hazardous):
        deaths += 1
        hazardous.launch()
    assert 2 <= deaths < 9
    hazardous.crash_and_restart().api.post(f"/v1/runs/{waiting}/approve")
    assert hazardous.api.events(waiting)[-1]["type"] == "run.completed"
    assert hazardous.api.events(killer)[-1]["payload"]["reason"] == "crash_loop"


def survives(server):
    """Wait until the server has died, or has given the run up."""

    def given_up():
        return any(b"crash_loop" in file.read_bytes() for file in server.home.glob("harness.db*"))

    until(lambda: server.process.poll() is not None or given_up())
    return server.process.poll() is None
