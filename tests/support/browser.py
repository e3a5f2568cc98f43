"""Real Chromium, with pages that fail their test on a script error or a breach of the Content-Security-Policy."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 20_000
REPORT_VIOLATIONS = """
    addEventListener("securitypolicyviolation", (event) => {
        reportError(new Error(`${event.violatedDirective} blocked ${event.blockedURI} ${event.sample}`));
    });
"""


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the console's tests need chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@contextmanager
def tab(browser, **options):
    """A page with storage of its own. Its `requested` lists every URL that it has asked for."""
    with browser.new_context(
        **{"viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"} | options
    ) as own:
        own.set_default_timeout(PATIENCE_MS)
        own.add_init_script(REPORT_VIOLATIONS)
        page, errors = own.new_page(), []
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        try:
            yield page
        finally:
            assert not errors, "\n".join(errors)


def visit(page, api, to="/runs"):
    """Sign in with the client's key, as `harness open` does."""
    page.goto(f"{api.base_url}".rstrip("/") + f"/#token={api.token}&to={to}")
