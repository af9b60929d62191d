"""The web console. Pages are rendered on the server and make changes through the `/v1` routes."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from mapae.server.console import admin_pages, inbox_pages, user_pages
from mapae.server.state import AppState


def mount(app: FastAPI, app_state: AppState) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for routes in (user_pages, inbox_pages, admin_pages):
        app.include_router(routes.router, include_in_schema=False)
