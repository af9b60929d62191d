"""Shows an authorised person the real values behind placeholders, after recording the access."""

from mapae.errors import Cause, NotFound, Refused, UsageError
from mapae.journal import events as ev
from mapae.journal.run_log import RunLog
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.threads import offload
from mapae.users import User, os_account
from mapae.values import Frozen


class Revealed(Frozen):
    placeholder: str
    shown: str
    """The partly masked form that people normally see."""
    value: str


async def reveal(
    services: Services, log: RunLog, user: User, reason: str, only: str
) -> list[Revealed]:
    if not reason.strip():
        raise UsageError(
            "Give a reason for seeing personal data. It is recorded.",
            cause=Cause.of("reason_needed"),
        )
    vault, roles = Vault(services.policy, log.pii_values), services.config.privacy.reveal_roles

    async def record(kind: str, placeholders: list[str]) -> None:
        notice = ev.Notice(
            kind=kind,
            user=user.id,
            account=os_account(),
            details={"placeholders": [name.strip("[]") for name in placeholders]},
            text=vault.mask(reason),
        )
        await log.append_if_current(lambda: [notice], as_owner=False)

    if log.erased:
        raise NotFound(f"The content of run {log.id} has been erased.", cause=Cause.of("erased"))
    if not user.has_any(roles) or user.tenant != log.state.started.tenant:
        await record("reveal_refused", [])
        needed = f"it takes the role {' or '.join(roles)} in the run's tenant"
        raise Refused(
            f"{user.id} cannot see full values: {needed if roles else 'nobody may'}.",
            cause=Cause.of("may_not_reveal", roles=roles),
        )
    forgotten = await forgotten_words_for(services.journal, services.policy, log)
    events = list(log.state.events)
    found = await offload(events, _values_in, vault, events, forgotten)
    if only := only.strip():
        found = [one for one in found if only in _names(one)]
        if not found:
            raise NotFound(
                f"Run {log.id} holds no such value. Give it just as it is shown.",
                cause=Cause.of("no_such_value"),
            )
    secrets = [one for one in found if one.placeholder.startswith("[SECRET_")]
    if only and secrets == found:
        await record("reveal_refused", [one.placeholder for one in secrets])
        raise Refused(
            "That is a password, a code or a key. Nobody is shown one.", cause=Cause.of("secret")
        )
    found = [one for one in found if not one.placeholder.startswith("[SECRET_")]
    if found:
        await record("revealed", [one.placeholder for one in found])
    return found


def _values_in(vault: Vault, events: list[ev.Event], forgotten: list[list[str]]) -> list[Revealed]:
    shown = (hide_forgotten(event, forgotten) for event in events)
    # The details of an earlier reveal name placeholders too.
    values = vault.placeholders_in("\n".join(e.model_dump_json(exclude={"details"}) for e in shown))
    return [Revealed(placeholder=n, shown=vault.display(n), value=v) for n, v in values.items()]


def _names(one: Revealed) -> tuple[str, ...]:
    return one.placeholder, one.placeholder.strip("[]"), one.shown, one.shown.partition("#")[0]
