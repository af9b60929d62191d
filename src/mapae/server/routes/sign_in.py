"""Browser sign-in, by one-time link or through OpenID Connect, and sign-out."""

import re
import secrets
from typing import Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from mapae.errors import Cause, NotFound
from mapae.server.auth.dependencies import CurrentService, cookie_name, get_app_state
from mapae.server.auth.oidc import sign_in_refused
from mapae.server.responses import NotAuthenticated
from mapae.server.state import AppState

router = APIRouter(include_in_schema=False)

CALLBACK = "/sign-in/callback"
ATTEMPT_SECONDS = 600


@router.get("/sign-in/link")
async def sign_in_with_link(request: Request, code: str = "", next: str = "/") -> Response:
    tokens = get_app_state(request).authenticator.tokens
    # A HEAD request, such as a mail scanner's, must not use up the link.
    grant = await (tokens.consume if request.method == "GET" else tokens.find)("link", code)
    if grant is None:
        raise NotAuthenticated(
            "This sign-in link has already been used or has expired.", cause=Cause.of("link_used")
        )
    return (
        await _start_session(request, grant.user, next) if request.method == "GET" else Response()
    )


@router.get("/sign-in/sso")
async def start_sso(request: Request, next: str = "/") -> Response:
    """Redirect to the provider. The state is kept in a cookie, so anonymous users store nothing."""
    app_state, verifier = get_app_state(request), secrets.token_urlsafe(48)
    auth, digest = app_state.config.auth, app_state.runtime.store.digest
    if not auth.client_id:
        raise NotFound("Single sign-on is not set up.")
    url = await app_state.authenticator.provider.authorization_url(
        app_state.url + CALLBACK,
        state=digest("state", verifier),
        nonce=digest("nonce", verifier),
        code_verifier=verifier,
    )
    response = RedirectResponse(url, 303)
    attempt = f"{verifier}.{quote(_local_path(next), safe='')}"
    response.set_cookie(
        value=attempt, max_age=ATTEMPT_SECONDS, **_cookie_options(app_state, "attempt")
    )
    return response


@router.get(CALLBACK)
async def finish_sso(request: Request, code: str = "", state: str = "") -> Response:
    app_state = get_app_state(request)
    auth, digest = app_state.config.auth, app_state.runtime.store.digest
    verifier, _, next = request.cookies.get(cookie_name(app_state, "attempt"), "").partition(".")
    if not (auth.client_id and verifier and state == digest("state", verifier)):
        raise NotAuthenticated(
            "This sign-in did not begin in this browser, or took too long.",
            cause=Cause.of("sign_in_stale"),
        )
    if error := request.query_params.get("error"):
        raise sign_in_refused(error, request.query_params.get("error_description"))
    if not code:
        raise NotAuthenticated(
            "The single sign-on service did not sign you in.", cause=Cause.of("sign_in_refused")
        )
    authenticator = app_state.authenticator
    result = await authenticator.provider.exchange_code(
        app_state.url + CALLBACK, code, nonce=digest("nonce", verifier), code_verifier=verifier
    )
    user = await authenticator.accept_claims(*result)
    await authenticator.subjects.record_application(user.id, "console")
    response = await _start_session(request, user.id, unquote(next))
    response.delete_cookie(**_cookie_options(app_state, "attempt"))
    return response


@router.post("/sign-out")
async def sign_out(request: Request, service: CurrentService) -> Response:
    await _end_session(request)
    response = RedirectResponse("/", 303)
    response.delete_cookie(**_cookie_options(service.app_state))
    return response


async def _start_session(request: Request, user: str, next: str) -> Response:
    app_state = get_app_state(request)
    await _end_session(request)
    secret = await app_state.authenticator.tokens.issue(
        "session", user, app_state.config.auth.session
    )
    request.scope["state"]["user"] = user
    response = RedirectResponse(_local_path(next), 303)
    response.set_cookie(value=secret, **_cookie_options(app_state))
    return response


async def _end_session(request: Request) -> None:
    app_state = get_app_state(request)
    if cookie := request.cookies.get(cookie_name(app_state)):
        await app_state.authenticator.tokens.consume("session", cookie)


def _cookie_options(app_state: AppState, purpose: str = "session") -> dict[str, Any]:
    secure = app_state.url.startswith("https:")
    return {
        "key": cookie_name(app_state, purpose),
        "httponly": True,
        "secure": secure,
        "samesite": "lax",
    }


def _local_path(path: str) -> str:
    """Return the path if it is on this server, and `/` otherwise, to prevent open redirects."""
    return path if re.fullmatch(r"/(?!/)[\w/.:?=&%+~-]{0,500}", path) else "/"
