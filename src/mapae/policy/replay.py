"""Puts recorded calls through another config, and finds those that it would decide differently."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from mapae.audit.query import Query
from mapae.config.base import max_length
from mapae.control_flow import CallRejected
from mapae.gate.checks.arguments import final_arguments
from mapae.gate.checks.rules import rule_variables
from mapae.gate.dry_run import DryCall, DryResult, DryRun, UnknownLookup, Verdict
from mapae.journal.event_values import LineStep
from mapae.journal.journal import Journal
from mapae.journal.user_directory import UserDirectory
from mapae.policy.cases import step_name
from mapae.policy.recorded_calls import PastCall, PastDecision, read_calls
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Frozen

NotJudged = Literal["erased", "no_precheck", "renamed", "screen", "batch", "not_decided", "damaged"]


class ChangedDecision(Frozen):
    call: str
    was: Verdict
    now: Verdict
    at: datetime
    user: str
    tool: str
    was_line: list[str]
    now_line: list[str]
    was_rule: str
    now_rule: str
    reason: str
    """Why the new config rejects the call, if it does."""


@dataclass
class ReplayReport:
    judged: int = 0
    changed: list[ChangedDecision] = field(default_factory=list)
    not_judged: dict[NotJudged, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Call ids by cause. For `damaged` they are the ids of whole runs."""


class Replay:
    """`services` are those of the new config. `journal` is only read."""

    def __init__(self, services: Services, journal: Journal) -> None:
        self._services, self._journal = services, journal
        self._config, self._tools = services.config, services.catalog.tools
        self._directory = UserDirectory(self._config, journal)
        self._gate = DryRun(self._config, self._tools, self._directory)
        self._listed = {
            name: services.catalog.for_agent(name) for name in self._config.agent_configs()
        }
        self._renamed = {tool.source_name for tool in self._tools.values()} - self._tools.keys()
        self._users: dict[str, tuple[User, bool]] = {}
        self._waiting: set[str] = set()
        """The calls that waited for people, and would under the new config too."""
        self._report = ReplayReport()

    async def run(self, since: datetime | None, until: datetime | None) -> ReplayReport:
        # Calls before `since` still count toward caps.
        spans = [max_length(cap.within) for t in self._tools.values() for cap in t.contract.caps]
        query = Query(since=since and since - max([timedelta(days=1), *spans]), until=until)
        recorded = await self._journal.database.read(lambda c: read_calls(c, self._journal, query))
        if recorded.damaged_runs:
            self._report.not_judged["damaged"] = recorded.damaged_runs
        decisions = [decision for call in recorded.calls for decision in call.decisions]
        for number, decision in enumerate(sorted(decisions, key=lambda decision: decision.at)):
            call, asked = decision.call, decision.call.decisions[0].at
            if until and decision.at >= until:
                break
            if since and asked < since:
                await self._count_as_recorded(decision)
            elif decision is call.decisions[0]:
                await self._judge(decision)
            elif call.id in self._waiting:
                await self._judge_after_signing(decision)
            if number % 200 == 0:
                await asyncio.sleep(0)  # so that Ctrl-C is noticed
        return self._report

    async def _judge(self, decision: PastDecision) -> None:
        call = decision.call
        if isinstance(result := await self._decide(decision), str):
            self._report.not_judged[result].append(call.id)
            await self._count_as_recorded(call.decisions[-1], decision.at)
            return
        self._report.judged += 1
        is_changed = (result.verdict, _signers(result.line)) != (
            decision.verdict,
            _signers(decision.line),
        )
        if is_changed:
            self._add_change(decision, result)
        waited = decision.verdict in ("approval", "confirm")
        if waited and result.verdict in ("approval", "confirm") and not is_changed:
            self._waiting.add(call.id)
        elif not result.is_rejected and (
            call.may_have_run or not (call.was_allowed or (waited and result.verdict != "runs"))
        ):
            # It ran, or the new config lets it through and it is assumed to succeed.
            self._remember(call, result)

    async def _judge_after_signing(self, decision: PastDecision) -> None:
        """The gate checks the rules and caps again once people have signed, at that later time."""
        call = decision.call
        if isinstance(result := await self._decide(decision), str):
            self._report.judged -= 1
            self._report.not_judged[result].append(call.id)
            await self._count_as_recorded(decision)
            return
        if result.is_rejected == call.was_allowed:
            self._add_change(decision, result)
        if not result.is_rejected and (call.may_have_run or not call.was_allowed):
            self._remember(call, result)

    async def _decide(self, decision: PastDecision) -> DryResult | NotJudged:
        call = decision.call
        tool = self._tools.get(call.tool)
        if call.run.pii_values is None:
            return "erased"
        if call.is_batch_row:
            return "batch"
        if decision.verdict is None:
            return "not_decided"
        if call.tool in self._renamed and call.source:
            return "renamed"
        if tool and tool.assess:
            return "screen"
        user, exists = await self._user(call.run.user)
        if tool and tool.changes and not (exists or call.run.is_local_account):
            return DryResult("denied", reason="The requester is not a user.")
        dry_call = DryCall(
            user=user,
            at=decision.at,
            tool=call.tool,
            arguments=call.arguments,
            vault=Vault(self._services.policy, call.run.pii_values),
            listed=self._listed_for(call),
            look_up=decision.look_up,
            is_recorded=True,
            conversation=call.run.conversation,
            is_doubtful=call.is_doubtful,
        )
        try:
            return await self._gate.decide(dry_call)
        except UnknownLookup:
            return "no_precheck"

    async def _count_as_recorded(self, decision: PastDecision, at: datetime | None = None) -> None:
        """Count a call that is not judged, if it ran. An erased one keeps its capped amounts."""
        call, tool = decision.call, self._tools.get(decision.call.tool)
        if not (tool and call.may_have_run and decision is call.decisions[-1]):
            return
        user, _ = await self._user(call.run.user)
        arguments = call.audited
        if call.run.pii_values is not None:
            with suppress(CallRejected):
                vault = Vault(self._services.policy, call.run.pii_values)
                _, arguments = final_arguments(vault, user, tool, call.arguments)
        found = next((one.get("found") for one in reversed(decision.lookups)), None)
        variables = rule_variables(self._config, user, arguments, found, at or decision.at)
        self._gate.remember(tool, variables, call.run.conversation, decision.line)

    def _remember(self, call: PastCall, result: DryResult) -> None:
        tool = self._tools[call.tool]
        self._gate.remember(
            tool, result.variables, call.run.conversation, result.line, result.usages
        )

    def _add_change(self, decision: PastDecision, result: DryResult) -> None:
        assert decision.verdict
        self._report.changed.append(
            ChangedDecision(
                call=decision.call.id,
                was=decision.verdict,
                now=result.verdict,
                at=decision.at,
                user=decision.call.run.user,
                tool=decision.call.tool,
                was_line=list(map(step_name, decision.line)),
                now_line=list(map(step_name, result.line)),
                was_rule=decision.rule,
                now_rule=result.rule,
                reason=result.reason,
            )
        )

    def _listed_for(self, call: PastCall) -> Mapping[str, Tool]:
        listed, only = self._listed.get(call.agent, {}), call.run.only_tools
        return listed if only is None else {name: listed[name] for name in only if name in listed}

    async def _user(self, name: str) -> tuple[User, bool]:
        if name not in self._users:
            self._users[name] = await self._directory.get(name), await self._directory.exists(name)
        return self._users[name]


def _signers(line: list[LineStep]) -> list[tuple[set[str], int]]:
    return [(set(step.roles), step.needs) for step in line]
