"""One line of output for each run or workflow that ends. It holds no text of theirs, which must be erasable."""

import logging

from harness.events import workflow as wf
from harness.events.codec import name_of
from harness.events.fact import Record, Stream
from harness.events.run import RunEnded

logger = logging.getLogger(__name__)


def report_endings(stream: Stream, records: list[Record]) -> None:
    if isinstance(last := records[-1].event, (RunEnded, wf.Ended)):
        fields: dict[str, object] = {"run_id": stream.name, "tenant_id": stream.tenant}
        if isinstance(last, RunEnded):
            used, cost = last.usage_totals.total_tokens, last.cost_totals.cost_usd_total
            fields |= {"steps": last.step, "tokens": used, "cost_usd": cost}
        logger.info(name_of(last), extra={"fields": fields})
