"""Every view that the server keeps."""

from harness.projections.checkpoints import CHECKPOINTS
from harness.projections.conversations import CONVERSATIONS
from harness.projections.cron import CRON
from harness.projections.deliveries import DELIVERIES
from harness.projections.family import FAMILY
from harness.projections.keys import KEYS
from harness.projections.runs import RUNS
from harness.projections.search import SEARCH
from harness.projections.spend import SPEND
from harness.projections.transcript import TRANSCRIPT
from harness.projections.usage import USAGE
from harness.projections.workers import WORKERS
from harness.projections.workflows import WORKFLOWS

VIEWS = (
    RUNS,
    TRANSCRIPT,
    CONVERSATIONS,
    SEARCH,
    CHECKPOINTS,
    SPEND,
    KEYS,
    WORKFLOWS,
    FAMILY,
    USAGE,
    CRON,
    WORKERS,
    DELIVERIES,
)
