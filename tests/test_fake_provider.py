import asyncio
import json

import pytest

from harness.errors import StartupError
from harness.providers.fake import Fake, load_turns
from harness.providers.model import Position, Prompt
from tests.support.server import FIXTURES, Server, payloads, types

TURNS = FIXTURES / "turns.json"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("fake"), HARNESS_PROVIDER="fake", HARNESS_FAKE_TURNS=TURNS) as server:
        yield server.start().api


def reply_to(tmp_path, turns, task="hi", replies=0, replies_to_task=0):
    (path := tmp_path / "turns.json").write_text(json.dumps(turns))
    prompt = Prompt("", (), [], position=Position(task, replies, replies_to_task))
    return asyncio.run(Fake(load_turns(path)).complete(prompt, print))


def test_parallel_runs_each_get_the_whole_script_and_a_conversation_wraps_round(api):
    ids = [api.start("hi", provider_name="anthropic") for _ in range(3)]
    for run_id in [*ids, api.start("again", conversation_id=ids[0])]:
        events = api.events(run_id)
        assert [delta["content"] for delta in payloads(events, "assistant.message.delta")] == ["I wrote ", "hello.txt."]
        assert [delta["content"] for delta in payloads(events, "tool.output.delta")] == ["hello\n"]
        run = api.run(run_id)
        assert (run["provider_name"], run["output"]) == ("fake", "I wrote hello.txt.")
        assert run["cost_totals"] == {"cost_usd_total": 0.003, "last_turn_cost_usd": 0.002, "cost_status": "available"}


def test_a_turn_can_fail_or_take_its_time(api):
    assert api.play("please [fail]")[-1]["payload"]["error"].endswith("the model is having a bad day")
    run_id = api.start("please be [slow]")
    seen = api.wait_for(run_id, "assistant.message.delta")
    api.post(f"/v1/runs/{run_id}/cancel")
    assert types(api.events(run_id, after=seen[-1]["id"])) == ["run.cancelled"]


def test_the_turn_played_follows_from_the_history(tmp_path):
    turns = [{"content": "one"}, {"content": "two"}, {"when": "rain", "content": "umbrella"}]
    positions = [("hi", 0, 0), ("more", 1, 0), ("again", 2, 0), ("rain?", 1, 0), ("rain?", 2, 1)]
    played = [reply_to(tmp_path, turns, *position).message.content for position in positions]
    assert played == ["one", "two", "one", "umbrella", "one"]


@pytest.mark.parametrize(
    ("turn", "status", "cost"),
    [
        ({"cost_usd": 1}, "provider_unreported", 0),
        ({"usage": {"prompt": 1}}, "unpriced_model", 0),
        ({"usage": {"prompt": 1}, "cost_usd": 1}, "available", 1),
        ({"cost_usd": 1, "cost_status": "available"}, "available", 1),
    ],
)
def test_cost_counts_only_when_available(tmp_path, turn, status, cost):
    reply = reply_to(tmp_path, [turn], "hi")
    assert (reply.cost_status, reply.cost_usd) == (status, cost)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "turns.json").write_text(TURNS.read_text(), "utf-8-sig", newline="\r\n")
    assert load_turns(path) == load_turns(TURNS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"[]", "no turns"),
        (b'[{"contnet": ""}]', "contnet"),
        (b"[{},]", "trailing comma"),
        (b"[\r\n// first\r\n{}]", "line 2: .* at '// first"),
        (b"\n", "empty"),
        ("[]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (path := tmp_path / "turns.json").write_bytes(data)
    with pytest.raises(StartupError, match=cause):
        load_turns(path)
