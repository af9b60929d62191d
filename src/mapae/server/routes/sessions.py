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
from mapae.server.entry import SignedIn, cookie_name, site_of
from mapae.server.failures import NotSignedIn
from mapae.server.site import Site
from mapae.values import JsonObject

router = APIRouter(include_in_schema=False)

CALLBACK = "/sign-in/callback"
ATTEMPT_SECONDS = 600


@router.get("/sign-in/link")
async def by_link(request: Request, code: str = "", next: str = "/") -> Response:
    tokens = site_of(request).sign_in.tokens
    # A HEAD request, as from a mail scanner, leaves the link unused.
    grant = await (tokens.spend if request.method == "GET" else tokens.find)("link", code)
    if grant is None:
        raise NotSignedIn("This sign-in link was used already, or has expired.")
    return await _begin(request, grant.user, next) if request.method == "GET" else Response()


@router.get("/sign-in/sso")
async def to_issuer(request: Request, next: str = "/") -> Response:
    """The attempt lives in a cookie alone, so that nothing is stored for a stranger."""
    site, verifier = site_of(request), secrets.token_urlsafe(48)
    auth, digest = site.config.auth, site.runtime.journal.digest
    if not auth.client_id:
        raise NotFound("Single sign-on is not set up.")
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    query = {
        "response_type": "code",
        "client_id": auth.client_id,
        "redirect_uri": site.url + CALLBACK,
        "scope": " ".join(dict.fromkeys(["openid", *auth.scopes])),
        "state": digest("state", verifier),
        "nonce": digest("nonce", verifier),
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
    }
    endpoint = httpx2.URL(await site.sign_in.issuer.endpoint("authorization_endpoint"))
    response = RedirectResponse(str(endpoint.copy_merge_params(query)), 303)
    attempt = f"{verifier}.{quote(_own_page(next), safe='')}"
    response.set_cookie(value=attempt, max_age=ATTEMPT_SECONDS, **_cookie(site, "attempt"))
    return response


@router.get(CALLBACK)
async def from_issuer(request: Request, code: str = "", state: str = "") -> Response:
    site = site_of(request)
    auth, digest = site.config.auth, site.runtime.journal.digest
    verifier, _, next = request.cookies.get(cookie_name(site, "attempt"), "").partition(".")
    if not (auth.client_id and verifier and state == digest("state", verifier)):
        raise NotSignedIn("This sign-in did not begin in this browser, or took too long.")
    if not code:
        raise NotSignedIn("The single sign-on service did not sign you in.")
    given = await _redeem(site, code, verifier)
    claims = await site.sign_in.issuer.verify(str(given.get("id_token")), auth.client_id)
    if claims.get("nonce") != digest("nonce", verifier):
        raise NotSignedIn("The ID token belongs to another sign-in.")
    life = given.get("expires_in")
    expires = time.time() + float(life) if life else float(claims["exp"])
    user = await site.sign_in.vouched(claims, given.get("access_token", ""), expires)
    await site.sign_in.subjects.note(user.id, "console")
    response = await _begin(request, user.id, unquote(next))
    response.delete_cookie(**_cookie(site, "attempt"))
    return response


@router.post("/sign-out")
async def sign_out(request: Request, desk: SignedIn) -> Response:
    await _end(request)
    response = RedirectResponse("/", 303)
    response.delete_cookie(**_cookie(desk.site))
    return response


async def _redeem(site: Site, code: str, verifier: str) -> JsonObject:
    auth, issuer = site.config.auth, site.sign_in.issuer
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    form |= {"redirect_uri": site.url + CALLBACK, "client_id": auth.client_id}
    client = (quote_plus(auth.client_id), quote_plus(auth.client_secret))
    endpoint = await issuer.endpoint("token_endpoint", "token_url")
    return await issuer.ask("POST", endpoint, data=form, auth=client if client[1] else None)


async def _begin(request: Request, user: str, next: str) -> Response:
    site = site_of(request)
    await _end(request)
    secret = await site.sign_in.tokens.issue("session", user, site.config.auth.session)
    request.scope["state"]["user"] = user
    response = RedirectResponse(_own_page(next), 303)
    response.set_cookie(value=secret, **_cookie(site))
    return response


async def _end(request: Request) -> None:
    site = site_of(request)
    if cookie := request.cookies.get(cookie_name(site)):
        await site.sign_in.tokens.spend("session", cookie)


def _cookie(site: Site, purpose: str = "session") -> dict[str, Any]:
    secure = site.url.startswith("https:")
    return {
        "key": cookie_name(site, purpose),
        "httponly": True,
        "secure": secure,
        "samesite": "lax",
    }


def _own_page(path: str) -> str:
    return path if re.fullmatch(r"/(?!/)[\w/.:?=&%+~-]{0,500}", path) else "/"
