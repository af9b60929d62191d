"""Renders the console's Jinja templates, and defines their filters."""

import asyncio
import json
from collections.abc import Callable, Iterable
from datetime import tzinfo
from functools import cache, partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from mapae.journal.event_values import BatchRow
from mapae.knowledge.attachments.files import SUFFIXES
from mapae.messages import PICTURE_TYPES, Image
from mapae.server.auth import permissions
from mapae.server.auth.dependencies import get_app_state
from mapae.server.console.run_view import RowState
from mapae.server.rendering import approval_line, causes, run_summary
from mapae.server.rendering.approval_card import (
    batch_row_note,
    noted_first,
    origin_note,
    state_note,
)
from mapae.server.rendering.i18n import ENGLISH, Translations, pick_language
from mapae.server.rendering.safe_markdown import sanitize_markdown
from mapae.server.responses import ApiError
from mapae.server.service import UserService
from mapae.threads import is_large
from mapae.values import Json, escape_invisible, large_to_text

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
MAX_SHOWN_CHARACTERS = 1_000_000

_INDENTED = json.JSONEncoder(ensure_ascii=False, indent=2)


async def page(request: Request, service: UserService, template: str, **values: Any) -> Response:
    """Render a template with the inbox count and the banners that the page frame shows."""
    runtime = service.app_state.runtime
    waiting, paused = await runtime.count_approvals(service.user.id), await runtime.is_paused()
    late = [] if template.startswith("parts/") else await service.late_successes()
    if service.user.has_any(("auditor", "admin")) and not template.startswith("parts/"):
        values["failed_verification"] = await runtime.audit.failed_verification()
    values |= {"waiting": waiting, "paused": paused, "late": late}
    return await asyncio.to_thread(render, request, template, **values)  # a run may be large


def error_page(request: Request, failure: ApiError) -> Response:
    """Render an error without reading the journal, which may be what failed."""
    template = "sign_in" if failure.status == 401 else "error"
    response = render(request, template, failure=failure, waiting=0, paused=False)
    response.status_code = failure.status
    response.headers.update(failure.headers)
    return response


def render(request: Request, template: str, **values: Any) -> Response:
    service: UserService | None = request.scope["state"].get("service")
    html = (
        _templates(language_of(request), get_app_state(request).config.zone)
        .get_template(f"{template}.html")
        .render(
            request=request,
            config=get_app_state(request).config,
            config_error=get_app_state(request).runtime.config_error,
            needs_restart=get_app_state(request).runtime.needs_restart,
            is_global_admin=service
            and permissions.may_pause(service.app_state.config, service.user),
            may_read_config=service
            and permissions.may_read_config(service.app_state.config, service.user),
            me=service and service.user,
            csrf=service and service.caller.csrf,
            **values,
        )
    )
    return HTMLResponse(
        html.encode(errors="replace"), headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    )


def language_of(request: Request) -> str:
    """Return the language that the user chose, or else their browser's preferred one."""
    preferences = (
        f"{request.cookies.get('mapae_language')},{request.headers.get('accept-language')}"
    )
    return pick_language(preferences, get_app_state(request).config.server.language)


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
    i18n = Translations(language)
    environment.globals |= {"t": i18n.text, "label": i18n.label, "language": language}
    environment.globals["attachable"] = ",".join(SUFFIXES)
    environment.filters |= FILTERS | {"duration": i18n.duration}
    environment.filters["local"] = lambda at, form: at.astimezone(zone).strftime(form)
    environment.filters["role_name"] = partial(i18n.label, "role")
    environment.filters["result_status"] = run_summary.result_status
    environment.filters |= {"noted_first": noted_first, "argument_names": argument_names}
    for function in (
        markdown,
        pretty,
        origin_note,
        batch_row_note,
        approval_line.comment_line,
        approval_line.manager_title,
        approval_line.signed_by,
        approval_line.signers_of,
        approval_line.step_title,
        run_summary.ending_reason,
        run_summary.gate_text,
        causes.stop_text,
        ApiError.explain,
        state_note,
        run_summary.late_success_line,
        run_summary.steering_line,
    ):
        environment.filters[function.__name__] = partial(function, i18n=i18n)
    return environment


# Links and images stay plain text: a link could hide its target, and an image would be fetched.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(
    ["image", "link", "autolink", "reference"]
)


def markdown(text: str, i18n: Translations = ENGLISH) -> Markup:
    tokens = _MARKDOWN.parse(sanitize_markdown(text, i18n))
    for token in tokens:
        if style := token.attrs.pop("style", ""):  # the CSP allows no inline style
            token.attrs["class"] = str(style).removeprefix("text-align:")
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def argument_names(rows: Iterable[BatchRow | RowState]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.arguments))


def pretty(value: Json, i18n: Translations = ENGLISH) -> str:
    """Indent a value. A browser could not show all of a very long one."""
    text = ""
    for part in [value] if isinstance(value, str) else _INDENTED.iterencode(value):
        text += part
        if len(text) > MAX_SHOWN_CHARACTERS:
            return f"{text[:MAX_SHOWN_CHARACTERS]}…\n\n{i18n.text('runs.cut')}"
    return text


def literal(value: Json) -> str:
    """Format one value. Large numbers get separators, so that an extra zero is noticed."""
    if type(value) in (int, float) and abs(value) >= 10_000:
        return f"{value:,}"
    is_plain = isinstance(value, str) and value and value == value.strip()
    return escape_invisible(value if is_plain else json.dumps(value, ensure_ascii=False))


def brief(value: Json) -> str:
    """Return the start of `literal`."""
    if is_large(value):
        value = (value if isinstance(value, str) else large_to_text(value))[:200].strip()
    return literal(value)[:200]


def data_url(image: Image) -> str:
    is_picture = image.media_type in PICTURE_TYPES
    return f"data:{image.media_type};base64,{image.data}" if is_picture else ""


FILTERS: dict[str, Callable[[Any], Any]] = {
    "line_progress": approval_line.line_progress,
    "format_values": run_summary.format_values,
    "brief": brief,
    "literal": literal,
    "data_url": data_url,
    "number": "{:,}".format,
}
