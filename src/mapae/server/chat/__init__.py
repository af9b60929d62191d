"""The Slack and Teams apps. They share `ChatHandler`, and each is loaded only if configured."""

from importlib import import_module

from fastapi import FastAPI

from mapae.server.state import AppState


def mount(app: FastAPI, app_state: AppState) -> None:
    for name in ("slack", "teams"):
        if settings := getattr(app_state.config.chat, name):
            try:
                module = import_module(f"{__name__}.{name}")
            except ModuleNotFoundError:
                problem = f"this needs its extra: pip install 'mapae[{name}]'."
                raise app_state.config.error(("chat", name), problem) from None
            module.mount(app, app_state, settings)
