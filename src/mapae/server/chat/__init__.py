"""Slack and Teams. Each is a thin messenger under one relay, and loads only if configured."""

from importlib import import_module

from fastapi import FastAPI

from mapae.server.site import Site


def mount(app: FastAPI, site: Site) -> None:
    for name in ("slack", "teams"):
        if settings := getattr(site.config.chat, name):
            try:
                module = import_module(f"{__name__}.{name}")
            except ModuleNotFoundError:
                problem = f"this needs its extra: pip install 'mapae[{name}]'."
                raise site.config.error(("chat", name), problem) from None
            module.mount(app, site, settings)
