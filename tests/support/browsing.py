"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = '<script>document.title="run"</script></svg><b id="x">=1+1 $\\frac$ & _'
_QUIET = "gpu", "quic", "background-networking", "component-update", "sync"


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is on PATH")
    flags = ["--no-first-run", *(f"--disable-{what}" for what in _QUIET)]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def opened(browser, url, *, offline=False):
    """A page that, on the way out, has logged no error and asked for nothing from elsewhere."""
    with browser.new_context(viewport={"width": 1280, "height": 900}, offline=offline) as context:
        page, asked, errors = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.goto(url)
        yield page
        assert not errors
        assert all(each.startswith((url.partition("?")[0], "data:")) for each in asked)
