"""/v1/agents and /v1/summarize"""

from msgspec import Struct

from harness.agent.one_shot import AgentAnswer, AgentRequest, SummaryRequest, run_agent, summarize
from harness.http.call import Call
from harness.http.routes import ONCE, STARTING, WRITE, Routes

route = Routes()


class Summary(Struct, frozen=True):
    summary: str


@route(
    "POST /v1/agents",
    WRITE,
    timed=False,
    headers=ONCE,
    errors=f"{STARTING} skill_not_found execution_error timeout=408",
)
async def run_and_wait(request: Call, body: AgentRequest) -> AgentAnswer:
    """Run an agent, and wait for its answer."""
    return await run_agent(request.services.world, request.caller, body, request.idempotency_key)


@route("POST /v1/summarize", WRITE, timed=False, errors="summarize_failed summarizer_not_configured spend_cap_reached")
async def summarize_messages(request: Call, body: SummaryRequest) -> Summary:
    """Summarize messages with the default model."""
    services = request.services
    return Summary(await summarize(services.world, request.caller, body))
