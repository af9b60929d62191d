"""What the gate's checks work on."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Literal
from uuid import UUID

from mapae.config import Config
from mapae.config.agents import Limits
from mapae.config.contract import Risk
from mapae.gate.flow import Parked, Refusal, Stopped
from mapae.gate.sending import Sending
from mapae.grounding.known import KnownValues
from mapae.journal.changes import Change
from mapae.journal.events import Waiting
from mapae.journal.journal import Journal
from mapae.journal.log import RunLog
from mapae.journal.people import People
from mapae.journal.state import Call, RunState
from mapae.privacy.vault import BadPlaceholder, PersonalDataWithheld, Vault
from mapae.tools import SIGN_IN, Assessment, Context, Tool, UserAnswer
from mapae.users import User
from mapae.values import Json, JsonObject

ConfigState = Literal["current", "replaced", "invalid"]


@dataclass
class Scope:
    """One run, while its owner advances it."""

    config: Config
    config_state: Callable[[], Awaitable[ConfigState]]
    """Looks at the config's file, and says whether `config` is still what it holds."""
    journal: Journal
    people: People
    log: RunLog
    vault: Vault
    known: KnownValues
    user: User
    tools: Mapping[str, Tool]
    """Every tool, for the lookups and fallbacks that contracts name."""
    limits: Limits
    sending: Sending
    worked: Callable[[], float]
    shorten: Callable[[str, Json], str]
    """Given a call and its result: what the model reads, if not the whole."""

    @property
    def state(self) -> RunState:
        return self.log.state

    async def check_config(self, call: Call, *, changes: bool = True) -> None:
        """Nothing is judged by a replaced config, and no change while its file is invalid."""
        state = await self.config_state()
        if state == "replaced" or (changes and state == "invalid"):
            text = f"{call.proposed.tool} is waiting until an administrator corrects the config."
            raise Parked(Waiting(call=call.id, reason="config", text=text))

    def stop_if_cancelled(self) -> None:
        if self.state.cancelled:
            raise Stopped("cancelled", f"Cancelled by {self.state.cancelled.user}.")


@dataclass
class Proposal:
    """One call on its way through the gate. Each stage adds what it learns."""

    scope: Scope
    call: Call
    tool: Tool
    shown: JsonObject
    """The final arguments, with placeholders."""
    real: JsonObject
    """The final arguments, with real values and without the idempotency key."""
    assessment: Assessment | None = None
    found: Json = None
    cap: str = ""
    amount: Decimal = Decimal(0)
    same: str = ""
    alike_digests: set[str] = field(default_factory=set)
    """`same`, and the other digests under which alike changes are indexed."""
    earlier: list[Change] = field(default_factory=list)
    parts: list[Change] | None = None
    """The changes that `approval.when` was judged together with, if it was."""
    expires: datetime | None = None
    """Of its request for approval, with pauses taken out."""

    @property
    def risk(self) -> Risk:
        # A tool that judges its own calls never overrules a `critical` in its contract.
        risk = self.assessment.risk if self.assessment else self.tool.risk
        return "critical" if self.tool.risk == "critical" else risk

    @cached_property
    def _terms(self) -> str:
        tool, user = self.tool, self.scope.user
        contract = tool.contract.model_dump(mode="json", exclude_defaults=True)
        definition = [tool.source, tool.name, tool.description, tool.parameters, contract]
        return self.scope.journal.digest(definition, self.real, user.id, user.tenant)

    @property
    def digest(self) -> str:
        """What an approval is for."""
        # The requester's replies steer the change, so others who approve it must see them.
        replies = self.replies if self.call.approval and self.call.approval.roles else []
        if self.assessment is None and not replies:
            return self._terms
        state = self.assessment and self.assessment.state
        return self.scope.journal.digest(self._terms, state, replies)

    @property
    def replies(self) -> list[tuple[str, str]]:
        """The tool's questions that the requester has answered, each with its answer."""
        questions = self.scope.state.questions.get(self.call.id, [])
        return [
            (q.asked.text, q.reply.text) for q in questions if q.reply and q.asked.state != SIGN_IN
        ]

    @cached_property
    def key(self) -> str:
        """Derived, so that it is the same after a crash and differs for other arguments."""
        if not (self.tool.changes or self.tool.assess):
            return ""
        return str(
            UUID(self.scope.journal.digest(self.call.id, self._terms, *self.replies), version=4)
        )

    @property
    def arguments(self) -> JsonObject:
        """What the tool receives."""
        name = self.tool.contract.key_argument
        return self.real | {name: self.key} if name else self.real

    @property
    def context(self) -> Context:
        log, header = self.scope.log, self.tool.contract.key_header
        mine = self.tool.name == self.call.proposed.tool
        questions = log.state.questions.get(self.call.id, []) if mine else []
        return Context(
            user=self.scope.user,
            key=self.key,
            run=log.id,
            call=self.call.id,
            conversation=log.conversation,
            mask=self.scope.vault.mask,
            found=self.scope.vault.found,
            learn=self.scope.vault.learn,
            headers={header: self.key} if header else {},
            answers=tuple(
                UserAnswer(self._real(question.reply.text), question.asked.state)
                for question in questions
                if question.reply
            ),
        )

    def _real(self, reply: str) -> str:
        return str(restored(self.scope, self.tool, {"reply": reply}, {})["reply"])


def restored(scope: Scope, tool: Tool, values: JsonObject, schema: JsonObject) -> JsonObject:
    """Real values in place of placeholders, as far as this tool may have them."""
    external = tool.contract.external
    kinds = [kind.lower() for kind in external] if isinstance(external, list) else []
    try:
        return scope.vault.restore(
            values, schema, None if external is False else kinds, tool.source
        )
    except BadPlaceholder as error:
        raise Refusal("invalid", "complete", str(error)) from None
    except PersonalDataWithheld as error:
        raise Refusal("denied", "complete", str(error)) from None
