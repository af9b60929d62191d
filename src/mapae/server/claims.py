"""From a JWT's claims to a user."""

from mapae.config import Config
from mapae.server.failures import NotSignedIn
from mapae.users import User, os_account
from mapae.values import Json, JsonObject


def user_of(config: Config, claims: JsonObject) -> User:
    names = config.auth.claims
    subject, tenant = _claim(claims, names.user), _claim(claims, names.tenant)
    if not (subject and _is_name(subject)):
        raise NotSignedIn(f"The claim `{names.user}` does not name a user.")
    if not (tenant is None or _is_name(tenant)):
        raise NotSignedIn(f"The claim `{names.tenant}` does not name one tenant.")
    values = {name: _claim(claims, claim) for name, claim in names.attributes.items()}
    return User(
        id=_account(config, str(subject)),
        roles=tuple(sorted(_texts(_claim(claims, names.roles)))),
        tenant="" if tenant is None else str(tenant),
        attributes={name: value for name, value in values.items() if type(value) in (str, int)},
    )


def scopes_of(claims: JsonObject) -> list[str]:
    return [
        scope for text in _texts(claims.get("scope") or claims.get("scp")) for scope in text.split()
    ]


def _account(config: Config, subject: str) -> str:
    """A local user's runs and roles never pass to someone who only has the same name."""
    accounts = config.auth.accounts
    if subject in accounts:
        return accounts[subject]
    if subject in {*config.users, *accounts.values(), config.default_user, os_account()}:
        raise NotSignedIn(
            f"{subject} is also the name of a local user. If they are one person, an "
            "administrator must say so under `auth.accounts`."
        )
    return subject


def _claim(claims: JsonObject, name: str) -> Json:
    if name in claims:  # a name may be a URL, with dots of its own
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _texts(value: Json) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is str]


def _is_name(value: Json) -> bool:
    return type(value) in (str, int) and len(str(value)) <= 255 and str(value).isprintable()
