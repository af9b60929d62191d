"""Verifies JWTs against another service's public keys, and caches those keys."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Literal

import httpx2
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from joserfc import jwk, jws, jwt
from joserfc.errors import JoseError

from mapae.server.responses import NotAuthenticated, ServiceUnavailable
from mapae.values import JsonObject

RETRY_SECONDS = 10
"""The minimum time between fetches, so that JWTs with unknown key ids cannot cause a flood."""

PARSE_ERRORS = (JoseError, ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""What parsing a malformed JWT or key raises."""


class _Registry(jws.JWSRegistry):
    # The defaults are too small for a header with a certificate chain, and for RSA-8192.
    max_header_length = 16_384
    max_signature_length = 2_048


class JwtVerifier:
    """Verifies the JWTs of one issuer. While its keys cannot be fetched, the last ones are used."""

    def __init__(
        self,
        name: str,
        fetch_keys: Callable[[], Awaitable[list[jwk.Key]]],
        *,
        issuer: str,
        algorithms: list[str],
        clock_skew_seconds: int,
        cache_seconds: float,
    ) -> None:
        """`name` identifies the service in error messages."""
        self.keys: list[jwk.Key] = []
        self._name, self._fetch_keys, self._issuer = name, fetch_keys, issuer
        self._clock_skew_seconds, self._cache_seconds = clock_skew_seconds, cache_seconds
        # Providers add header fields of their own, such as Entra ID's `nonce`.
        self._registry = _Registry(algorithms=algorithms, strict_check_header=False)
        self._fetched_at = self._tried_at = float("-inf")
        self._fetching = asyncio.Lock()

    async def verify(self, token: str, audience: str) -> jwt.Token:
        """Check a JWT's signature, issuer, audience and validity period, and return it."""
        required = jwt.JWTClaimsRegistry(
            leeway=self._clock_skew_seconds,
            iss={"essential": True, "value": self._issuer},
            aud={"essential": True, "value": audience},
            exp={"essential": True},
        )
        try:
            decoded = await self._decode(token)
            required.validate(decoded.claims)
        except PARSE_ERRORS as error:
            cause = error.description if isinstance(error, JoseError) else ""
            raise NotAuthenticated(
                f"The JWT is not valid: {cause or 'it is malformed'}."
            ) from error
        return decoded

    async def _decode(self, token: str) -> jwt.Token:
        header = jws.extract_compact(token.encode(), registry=self._registry).headers()
        self._registry.check_header(header)
        self._registry.get_alg(header["alg"])
        for key in await self._candidates(header.get("kid")):
            with suppress(JoseError):  # another candidate may have signed it
                return jwt.decode(token, key, registry=self._registry)
        raise NotAuthenticated(f"The JWT is not signed by any key of {self._name}.")

    async def _candidates(self, kid: str | None) -> list[jwk.Key]:
        """Return the keys that match a key id. A missing id, on either side, matches any."""

        def matching() -> list[jwk.Key]:
            return [key for key in self.keys if not kid or key.kid in (kid, None)]

        is_stale = time.monotonic() - self._fetched_at > self._cache_seconds
        if not matching() or (is_stale and not self._fetching.locked()):
            async with self._fetching:
                await self._refresh()
        if not self.keys:
            raise ServiceUnavailable(f"The keys of {self._name} could not be read.")
        return matching()

    async def _refresh(self) -> None:
        if time.monotonic() - self._tried_at < RETRY_SECONDS:
            return
        try:
            self.keys = await self._fetch_keys()
            self._fetched_at = time.monotonic()
        except (ServiceUnavailable, httpx2.HTTPError, OSError, *PARSE_ERRORS) as error:
            logging.getLogger("mapae").error("Cannot read the keys of %s: %s", self._name, error)
        self._tried_at = time.monotonic()


def parse_jwks(entries: Iterable[JsonObject]) -> list[jwk.Key]:
    """Return the signing keys among a JWKS's entries. Unusable ones are skipped (RFC 7517)."""
    keys = []
    for entry in entries:
        with suppress(*PARSE_ERRORS):
            if entry.get("use") in (None, "sig"):
                keys.append(jwk.import_key(dict(entry)))
    if not keys:
        raise ValueError("it has no usable signing key")
    return keys


def parse_pem(pem: bytes) -> jwk.Key:
    """Parse a public key in PEM format. A private key is an error."""
    kind: Literal["RSA", "EC", "OKP"]
    match load_pem_public_key(pem):
        case rsa.RSAPublicKey():
            kind = "RSA"
        case ec.EllipticCurvePublicKey():
            kind = "EC"
        case _:
            kind = "OKP"
    return jwk.import_key(pem, kind)
