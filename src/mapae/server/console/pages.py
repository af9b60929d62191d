"""Renders a template in the reader's language."""

from datetime import tzinfo
from functools import cache, partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from mapae.server import access, record
from mapae.server.cards import origin_note
from mapae.server.console import text
from mapae.server.desk import Desk
from mapae.server.entry import site_of
from mapae.server.failures import Failure
from mapae.server.words import Words, language_in

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


async def page(request: Request, desk: Desk, template: str, **values: Any) -> Response:
    runtime = desk.site.runtime
    waiting, paused = await runtime.count_approvals(desk.user.id), await runtime.journal.paused()
    late = [] if template.startswith("parts/") else await desk.late_successes()
    return render(request, template, waiting=waiting, paused=paused, late=late, **values)


def error_page(request: Request, failure: Failure) -> Response:
    """It reads nothing from the journal, which may be what failed."""
    template = "sign_in" if failure.status == 401 else "error"
    response = render(request, template, failure=failure, waiting=0, paused=False)
    response.status_code = failure.status
    response.headers.update(failure.headers)
    return response


def render(request: Request, template: str, **values: Any) -> Response:
    desk: Desk | None = request.scope["state"].get("desk")
    html = (
        _templates(_language(request), site_of(request).config.zone)
        .get_template(f"{template}.html")
        .render(
            request=request,
            config=site_of(request).config,
            reloader=site_of(request).runtime.reloader,
            runs_server=desk and access.may_pause(desk.site.config, desk.user),
            me=desk and desk.user,
            csrf=desk and desk.caller.csrf,
            **values,
        )
    )
    return HTMLResponse(html.encode(errors="replace"), headers={"Content-Security-Policy": POLICY})


def _language(request: Request) -> str:
    """The one that the reader chose, or else the first of ours that their browser names."""
    wishes = f"{request.cookies.get('mapae_language')},{request.headers.get('accept-language')}"
    return language_in(wishes, site_of(request).config.server.language)


@cache
def _templates(language: str, zone: tzinfo | None) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    words = Words(language)
    environment.globals |= {"t": words.say, "label": words.label, "language": language}
    environment.filters |= text.FILTERS | {"duration": words.duration}
    environment.filters["local"] = lambda at, form: at.astimezone(zone).strftime(form)
    environment.filters["result_status"] = record.result_status
    for worded in (text.markdown, origin_note, record.late_line, record.steering_line):
        environment.filters[worded.__name__] = partial(worded, words=words)
    return environment
