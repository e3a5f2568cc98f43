"""`make soak` runs the generated tests long, and with new seeds."""

import os

SOAKING = bool(os.environ.get("SOAK"))


def examples(quick):
    return quick * 40 if SOAKING else quick
