"""Launches Chromium so that it can reach only the configured origins."""

import os
import shutil
from contextlib import AsyncExitStack, suppress

from playwright import async_api as playwright

from mapae.config import Config
from mapae.config.sources import ScreenConfig
from mapae.sources.screen.browser.page import BrowserScreen
from mapae.sources.screen.browser.proxy import PROXY_USER, BrowserProxy
from mapae.sources.screen.browser.request_guard import allowed_origins
from mapae.tools import ToolError

_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")


class Browser:
    """One Chromium process for all runs, with a separate browser context for each."""

    def __init__(self, config: Config, settings: ScreenConfig) -> None:
        self._config, self._settings = config, settings
        self._stack = AsyncExitStack()
        self._browser: playwright.Browser | None = None

    async def open(self, tree: bool) -> BrowserScreen:
        settings = self._settings
        try:
            if not (self._browser and self._browser.is_connected()):
                await self.aclose()
                self._browser = await self._launch()
            context = await self._browser.new_context(
                viewport={"width": settings.size[0], "height": settings.size[1]},
                device_scale_factor=settings.scale,
                service_workers="block",  # their requests would bypass the request guard
                accept_downloads=False,
            )
        except playwright.Error as error:
            raise ToolError(f"Chromium does not start: {error.message.splitlines()[0]}") from None
        screen = BrowserScreen(context, settings, tree)
        try:
            await screen.start()
        except BaseException:
            await screen.aclose()
            raise
        return screen

    async def aclose(self) -> None:
        with suppress(playwright.Error):
            await self._stack.aclose()

    async def _launch(self) -> playwright.Browser:
        # Playwright's routes miss redirects and Chromium's own requests. The proxy sees them all.
        settings, proxy = (
            self._settings,
            BrowserProxy(self._config, allowed_origins(self._settings)),
        )
        await self._stack.enter_async_context(proxy)
        driver = await self._stack.enter_async_context(playwright.async_playwright())
        browser = await driver.chromium.launch(
            executable_path=settings.chromium
            or next(filter(None, map(shutil.which, _EXECUTABLES)), None),
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            proxy={
                "server": proxy.url,
                "bypass": "<-loopback>",
                "username": PROXY_USER,
                "password": proxy.password,
            },
            args=[
                f"--ignore-certificate-errors-spki-list={proxy.key_digest}",
                "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
                "--disable-quic",
                "--disable-gpu",
                "--disable-blink-features=SharedWorker",
            ],
        )
        self._stack.push_async_callback(browser.close)
        return browser
