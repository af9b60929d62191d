"""Chromium, held to the configured origins."""

import os
import shutil
from contextlib import AsyncExitStack, suppress

from playwright import async_api as playwright

from mapae.config import Config
from mapae.config.sources import ScreenConfig
from mapae.sources.screen.browser.page import Tabs
from mapae.sources.screen.browser.proxy import PROXY_USER, BrowserProxy
from mapae.sources.screen.browser.request_guard import allowed_origins
from mapae.tools import ToolError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")


class Browser:
    """One process for all runs, with a context for each."""

    def __init__(self, config: Config, settings: ScreenConfig) -> None:
        self._config, self._settings = config, settings
        self._stack = AsyncExitStack()
        self._browser: playwright.Browser | None = None

    async def open(self, tree: bool) -> Tabs:
        settings = self._settings
        try:
            if not (self._browser and self._browser.is_connected()):
                await self.aclose()
                self._browser = await self._launch()
            context = await self._browser.new_context(
                viewport={"width": settings.size[0], "height": settings.size[1]},
                device_scale_factor=settings.scale,
                service_workers="block",  # their requests would pass the guard unseen
                accept_downloads=False,
            )
        except playwright.Error as error:
            raise ToolError(f"Chromium does not start: {error.message.splitlines()[0]}") from None
        tabs = Tabs(context, settings, tree)
        try:
            await tabs.start()
        except BaseException:
            await tabs.aclose()
            raise
        return tabs

    async def aclose(self) -> None:
        with suppress(playwright.Error):
            await self._stack.aclose()

    async def _launch(self) -> playwright.Browser:
        # Playwright's routes never see a redirect or Chromium's own calls home. The relay does.
        settings, relay = (
            self._settings,
            BrowserProxy(self._config, allowed_origins(self._settings)),
        )
        await self._stack.enter_async_context(relay)
        driver = await self._stack.enter_async_context(playwright.async_playwright())
        browser = await driver.chromium.launch(
            executable_path=settings.chromium
            or next(filter(None, map(shutil.which, _PROGRAMS)), None),
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            proxy={
                "server": relay.url,
                "bypass": "<-loopback>",
                "username": PROXY_USER,
                "password": relay.password,
            },
            args=[
                f"--ignore-certificate-errors-spki-list={relay.key_digest}",
                "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
                "--disable-quic",
                "--disable-gpu",
                "--disable-blink-features=SharedWorker",
            ],
        )
        self._stack.push_async_callback(browser.close)
        return browser
