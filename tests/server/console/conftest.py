"""A real server, and a real Chromium for each person."""

import shutil
from contextlib import AsyncExitStack
from urllib.parse import urlencode

import pytest
from playwright.async_api import async_playwright, expect
from support import needs

expect.set_options(timeout=20_000)


@pytest.fixture
async def visit(serve):
    """`await visit(served, user, path)` is a page. A script error or CSP report fails the test."""
    chromium = needs(shutil.which("chromium"), "needs Chromium (Debian's package `chromium`)")
    faults = []

    def listen(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=chromium)
        stack.push_async_callback(browser.close)

        async def visit(served, user, path="/", **options):
            page = await browser.new_page(**{"locale": "en", "base_url": served.url} | options)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", listen)
            await page.goto(f"{await served.link(user)}&{urlencode({'next': path})}")
            return page

        yield visit
    assert faults == []
