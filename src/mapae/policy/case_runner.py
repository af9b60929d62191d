"""Runs a file of policy cases, and finds the rules that they leave untested."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from mapae.config.loader import read_yaml
from mapae.config.yaml_reader import KeyPath
from mapae.control_flow import CallRejected
from mapae.gate.approvals.requests import approval_of
from mapae.gate.checks.arguments import final_arguments, validate_arguments
from mapae.gate.checks.caps import compute_usage
from mapae.gate.checks.rules import RuleFailed, rule_variables
from mapae.gate.dry_run import DryCall, DryResult, DryRun, Verdict
from mapae.gate.proposal import with_key
from mapae.journal.events import now
from mapae.journal.user_directory import UserDirectory
from mapae.policy.cases import EarlierCall, PolicyCase, PolicyCaseFile, matches, step_name
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Frozen, to_text

_CONVERSATION = "case"


class CaseResult(Frozen):
    name: str
    passed: bool
    expected: Verdict
    decision: Verdict
    line: list[str]
    rule: str
    reason: str
    """What the model would be told, if the call is rejected."""
    problem: str
    """How the decision differs from what the case expects."""


class UntestedRule(Frozen):
    tool: str
    rule: str
    """Its key in the contract, such as `require.0`."""
    text: str
    untested: Literal["not_reached", "never_denied"]


@dataclass(frozen=True)
class PolicyTestReport:
    cases: list[CaseResult]
    untested: list[UntestedRule]

    @property
    def passed(self) -> bool:
        return all(case.passed for case in self.cases)


class CaseRunner:
    """Reads the file, and raises `ConfigError` with the line of any mistake in it."""

    def __init__(self, services: Services, file: Path) -> None:
        self._file, self._locations = read_yaml(file, PolicyCaseFile)
        config = services.config
        self._config = config.model_copy(update={"users": config.users | self._file.users})
        self._services = services
        self._tools = services.catalog.tools
        self._users = UserDirectory(self._config, services.journal)

    async def run(self) -> PolicyTestReport:
        cases, reached, denied = [], set(), set()
        for number, case in enumerate(self._file.cases):
            result = await self._decide(case, ("cases", number))
            reached |= result.reached
            denied.add((case.tool, result.rule))
            problem = _problem(case, result)
            cases.append(
                CaseResult(
                    name=case.name or f"case {number + 1}",
                    passed=not problem,
                    expected=case.expect,
                    decision=result.verdict,
                    line=list(map(step_name, result.line)),
                    rule=result.rule,
                    reason=result.reason,
                    problem=problem,
                )
            )
        untested = [
            UntestedRule(
                tool=name,
                rule=key,
                text=text,
                untested="never_denied" if (name, key) in reached else "not_reached",
            )
            for name, tool in self._tools.items()
            for key, text in _rules(tool)
            if (name, key) not in denied
            if (name, key) not in reached or key.startswith(("require", "cap"))
        ]
        return PolicyTestReport(cases, untested)

    async def _decide(self, case: PolicyCase, where: KeyPath) -> DryResult:
        # A misspelt name would make a case that expects a rejection pass for the wrong reason.
        if case.tool not in self._tools and case.expect != "invalid":
            raise self._locations.missing((*where, "tool"), "tool", case.tool, self._tools)
        vault = Vault(self._services.policy, {})
        call = DryCall(
            user=await self._user(case.user, where),
            at=self._local(case.at) if case.at else now(),
            tool=case.tool,
            arguments=vault.mask(case.arguments),
            vault=vault,
            listed=self._listed(case.agent, where),
            look_up=lambda *_: case.found,
            conversation=_CONVERSATION,
            is_doubtful=case.untrusted,
        )
        gate = DryRun(self._config, self._tools, self._users)
        times = [self._local(one.at) if one.at else call.at for one in case.earlier]
        for at, number in sorted(zip(times, range(len(times)), strict=True)):
            await self._add_earlier(
                gate, call, case.earlier[number], at, (*where, "earlier", number)
            )
        return await gate.decide(call)

    async def _add_earlier(
        self, gate: DryRun, call: DryCall, earlier: EarlierCall, at: datetime, where: KeyPath
    ) -> None:
        """Count a call as made, whatever the rules would say of it."""
        locations, name = self._locations, earlier.tool or call.tool
        if at > call.at:
            raise locations.error((*where, "at"), "this is later than the case's own time.")
        if not (tool := self._tools.get(name)):
            raise locations.missing((*where, "tool"), "tool", name, self._tools)
        user = await self._user(earlier.user, where) if earlier.user else call.user
        found = call.look_up(name, {}) if earlier.found is None else earlier.found
        try:
            _, real = final_arguments(call.vault, user, tool, earlier.arguments)
            validate_arguments(tool, with_key(tool, real))
            variables = rule_variables(self._config, user, real, found, at)
            compute_usage(tool, variables)
        except CallRejected as rejection:
            cause = f"{rejection.error}." if isinstance(rejection, RuleFailed) else rejection
            raise locations.error(where, f"this call cannot be counted: {cause}") from None
        if not earlier.same_conversation:
            gate.remember(tool, variables, "")
            return
        made = replace(
            call, user=user, at=at, tool=name, arguments=earlier.arguments, look_up=lambda *_: found
        )
        gate.remember(tool, variables, _CONVERSATION, (await gate.decide(made)).line)

    async def _user(self, name: str, where: KeyPath) -> User:
        if name and not await self._users.exists(name):
            raise self._locations.missing((*where, "user"), "user", name, self._config.users)
        return await self._users.identify(name.strip() or None)

    def _listed(self, agent: str, where: KeyPath) -> dict[str, Tool]:
        agents, catalog = self._config.agent_configs(), self._services.catalog
        if agent and agent not in agents:
            raise self._locations.missing((*where, "agent"), "agent", agent, agents)
        names = [agent] if agent else agents
        return {tool.name: tool for name in names for tool in catalog.for_agent(name).values()}

    def _local(self, moment: datetime) -> datetime:
        zone = self._config.zone
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone)


def _problem(case: PolicyCase, result: DryResult) -> str:
    line = ", ".join(map(step_name, result.line))
    if result.verdict != case.expect:
        cause = f" by {result.rule or line}" if result.rule or line else ""
        return f"Expected {case.expect}, but got {result.verdict}{cause}. {result.reason}".strip()
    if case.rule and not f"{result.rule}.".startswith(f"{case.rule}."):
        other = result.rule or "another check"
        return f"Expected {case.rule} to deny it, but {other} did. {result.reason}"
    if case.line is not None and not (
        len(case.line) == len(result.line) and all(map(matches, case.line, result.line))
    ):
        steps = case.model_dump(exclude_defaults=True)["line"]
        return f"Expected the line [{', '.join(map(to_text, steps))}], but got [{line}]."
    return ""


def _rules(tool: Tool) -> Iterator[tuple[str, str]]:
    """Yield the key of each rule in a tool's contract, with a short description."""
    contract = tool.contract
    if contract.roles is not None:
        yield "roles", ", ".join(contract.roles)
    if contract.precheck:
        yield "precheck", contract.precheck.tool
    for number, rule in enumerate(contract.require):
        yield f"require.{number}", rule.rule
    for number, cap in enumerate(contract.caps):
        yield f"cap.{number}", f"{cap.sum} up to {cap.max:,} per {cap.per}"
    if approval := approval_of(contract, tool.risk):
        for number, step in enumerate(approval.steps(tool.risk)):
            who = f"manager {step.manager}" if step.manager else " or ".join(step.roles)
            when = step.when or approval.when
            key = f"approval.line.{number}" if approval.line else "approval"
            yield key, f"{who} when {when}" if when else who
