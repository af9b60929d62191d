"""Pairwise subjects: an issuer may give one person another `sub` in each application.

Two ids then do not prove two people, and a requester could approve their own request.
"""

from collections.abc import Iterable
from contextlib import suppress

from mapae.config import Config
from mapae.errors import Refused
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.server.failures import Unavailable
from mapae.server.issuer import Issuer

ADVICE = (
    "Set `auth.claims.user` to a claim that is the same in every application: `oid` on Entra ID, "
    "or one with the employee number."
)


class Subjects:
    def __init__(self, config: Config, journal: Journal, issuer: Issuer) -> None:
        self._config, self._issuer = config, issuer
        auth = config.auth
        several_applications = auth.audience and (auth.client_id or auth.decide_scope)
        self._at_risk = bool(several_applications) and auth.claims.user == "sub"
        self._applications = Records(journal, "applications")
        """By user: the applications through which they have signed in."""

    async def check_config(self) -> None:
        if self._at_risk and await self._types() == ["pairwise"]:
            raise self._config.error(
                ("auth",),
                "the issuer gives each application another `sub` for the same person, so a "
                f"requester could approve their own request. {ADVICE}",
            )

    async def note(self, user: str, application: str) -> None:
        if self._at_risk and application not in (await self._applications.get(user) or ()):
            await self._applications.update(user, lambda kept: [*(kept or ()), application])

    async def check_distinct(self, user: str, others: Iterable[str]) -> None:
        """For issuers that offer both kinds of subject, or do not say which they use.

        Within one application, two ids are always two people.
        """
        if not self._at_risk or self._config.auth.public_subjects:
            return
        seen = await self._applications.items({user, *others})
        own = set(seen.pop(user, ()))
        unproven = [other for other, theirs in seen.items() if own and own.isdisjoint(theirs)]
        if unproven and await self._types() != ["public"]:
            raise Refused(
                f"You and {unproven[0]} signed in through different applications, and may be one "
                f"person under two ids. An administrator can settle this. {ADVICE} If `sub` is "
                "already the same everywhere, set `auth.public_subjects: true`."
            )

    async def _types(self) -> list[str]:
        """Empty if the issuer cannot be asked. With only `keys`, it is never contacted."""
        auth = self._config.auth
        if auth.client_id or not auth.keys:
            with suppress(Unavailable):
                described = await self._issuer.description()
                return list(described.get("subject_types_supported") or ["public"])
        return []
