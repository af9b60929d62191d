"""How a browser signs in and out: by a link, or through the issuer (OpenID Connect)."""

import hashlib
import re
import secrets
import time
from base64 import urlsafe_b64encode
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import httpx2
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from mapae.errors import NotFound
from mapae.server.auth.dependencies import CurrentService, cookie_name, get_app_state
from mapae.server.responses import NotAuthenticated
from mapae.server.state import AppState
from mapae.values import JsonObject

router = APIRouter(include_in_schema=False)

CALLBACK = "/sign-in/callback"
ATTEMPT_SECONDS = 600


@router.get("/sign-in/link")
async def by_link(request: Request, code: str = "", next: str = "/") -> Response:
    tokens = get_app_state(request).authenticator.tokens
    # A HEAD request, as from a mail scanner, leaves the link unused.
    grant = await (tokens.consume if request.method == "GET" else tokens.find)("link", code)
    if grant is None:
        raise NotAuthenticated("This sign-in link was used already, or has expired.")
    return await _begin(request, grant.user, next) if request.method == "GET" else Response()


@router.get("/sign-in/sso")
async def to_issuer(request: Request, next: str = "/") -> Response:
    """The attempt lives in a cookie alone, so that nothing is stored for a stranger."""
    app_state, verifier = get_app_state(request), secrets.token_urlsafe(48)
    auth, digest = app_state.config.auth, app_state.runtime.store.digest
    if not auth.client_id:
        raise NotFound("Single sign-on is not set up.")
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    query = {
        "response_type": "code",
        "client_id": auth.client_id,
        "redirect_uri": app_state.url + CALLBACK,
        "scope": " ".join(dict.fromkeys(["openid", *auth.scopes])),
        "state": digest("state", verifier),
        "nonce": digest("nonce", verifier),
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
    }
    endpoint = httpx2.URL(await app_state.authenticator.issuer.endpoint("authorization_endpoint"))
    response = RedirectResponse(str(endpoint.copy_merge_params(query)), 303)
    attempt = f"{verifier}.{quote(_own_page(next), safe='')}"
    response.set_cookie(value=attempt, max_age=ATTEMPT_SECONDS, **_cookie(app_state, "attempt"))
    return response


@router.get(CALLBACK)
async def from_issuer(request: Request, code: str = "", state: str = "") -> Response:
    app_state = get_app_state(request)
    auth, digest = app_state.config.auth, app_state.runtime.store.digest
    verifier, _, next = request.cookies.get(cookie_name(app_state, "attempt"), "").partition(".")
    if not (auth.client_id and verifier and state == digest("state", verifier)):
        raise NotAuthenticated("This sign-in did not begin in this browser, or took too long.")
    if not code:
        raise NotAuthenticated("The single sign-on service did not sign you in.")
    given = await _redeem(app_state, code, verifier)
    claims = await app_state.authenticator.issuer.verify(str(given.get("id_token")), auth.client_id)
    if claims.get("nonce") != digest("nonce", verifier):
        raise NotAuthenticated("The ID token belongs to another sign-in.")
    life = given.get("expires_in")
    expires = time.time() + float(life) if life else float(claims["exp"])
    user = await app_state.authenticator.accept_claims(
        claims, given.get("access_token", ""), expires
    )
    await app_state.authenticator.subjects.note(user.id, "console")
    response = await _begin(request, user.id, unquote(next))
    response.delete_cookie(**_cookie(app_state, "attempt"))
    return response


@router.post("/sign-out")
async def sign_out(request: Request, service: CurrentService) -> Response:
    await _end(request)
    response = RedirectResponse("/", 303)
    response.delete_cookie(**_cookie(service.app_state))
    return response


async def _redeem(app_state: AppState, code: str, verifier: str) -> JsonObject:
    auth, issuer = app_state.config.auth, app_state.authenticator.issuer
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    form |= {"redirect_uri": app_state.url + CALLBACK, "client_id": auth.client_id}
    client = (quote_plus(auth.client_id), quote_plus(auth.client_secret))
    endpoint = await issuer.endpoint("token_endpoint", "token_url")
    return await issuer.ask("POST", endpoint, data=form, auth=client if client[1] else None)


async def _begin(request: Request, user: str, next: str) -> Response:
    app_state = get_app_state(request)
    await _end(request)
    secret = await app_state.authenticator.tokens.issue(
        "session", user, app_state.config.auth.session
    )
    request.scope["state"]["user"] = user
    response = RedirectResponse(_own_page(next), 303)
    response.set_cookie(value=secret, **_cookie(app_state))
    return response


async def _end(request: Request) -> None:
    app_state = get_app_state(request)
    if cookie := request.cookies.get(cookie_name(app_state)):
        await app_state.authenticator.tokens.consume("session", cookie)


def _cookie(app_state: AppState, purpose: str = "session") -> dict[str, Any]:
    secure = app_state.url.startswith("https:")
    return {
        "key": cookie_name(app_state, purpose),
        "httponly": True,
        "secure": secure,
        "samesite": "lax",
    }


def _own_page(path: str) -> str:
    return path if re.fullmatch(r"/(?!/)[\w/.:?=&%+~-]{0,500}", path) else "/"
