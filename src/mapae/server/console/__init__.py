"""The web console. Pages are rendered here; what they change goes through the `/v1` routes."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from mapae.server.console import oversight, work
from mapae.server.site import Site


def mount(app: FastAPI, site: Site) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for routes in (work, oversight):
        app.include_router(routes.router, include_in_schema=False)
