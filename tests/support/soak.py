"""`make soak` runs the generated tests long, and with new seeds."""

import os

SOAKING = bool(os.environ.get("SOAK"))
