import json
from xml.etree import ElementTree

import pytest
from support.cli import run_cli

from mapae import ConfigError
from mapae.config.loader import load
from mapae.runtime import check_policy

PAY = "user: kim, at: 2027-01-04T10:00, tool: transfer, found: {balance: 5000}"
CLOSE = "user: kim, tool: close_account, arguments: {account: A-1}"


def pay(amount):
    return f"arguments: {{account: A-1, amount: {amount}}}"


async def check(bank, *cases):
    file = bank().with_name("cases.yaml")
    file.write_text("cases:\n" + "".join(f"  - {{{case}}}\n" for case in cases))
    return await check_policy(load(file.with_name("mapae.yaml")), file)


async def test_cases_get_the_gates_decisions(bank, tmp_path):
    nine = ", ".join([f"{{user: han, at: 2027-01-04T00:00, {pay(1)}}}"] * 9)
    report = await check(
        bank,
        f"{PAY}, {pay(100)}, expect: runs",
        f"{PAY}, {pay(100)}, untrusted: true, expect: confirm",
        f"{PAY}, {pay(101)}, expect: approval, line: [manager]",
        f"{PAY}, {pay(1001)}, expect: approval, line: [lee, {{roles: [dept_head], count: 1}}]",
        f"{PAY}, {pay(5001)}, expect: denied, rule: require.1",
        f"{PAY}, {pay('many')}, expect: invalid",
        f"{PAY}, {pay(100)}, earlier: [{{{pay(2900)}}}], expect: runs",
        f"{PAY}, {pay(100)}, earlier: [{{{pay(2901)}}}], expect: denied, rule: cap.0",
        f"{PAY}, {pay(100)}, earlier: [{{at: 2027-01-03T09:59, {pay(3000)}}}], expect: runs",
        f"{PAY}, {pay(100)}, earlier: [{{same_conversation: true, {pay(1)}}}], expect: approval",
        f"{PAY}, {pay(1)}, earlier: [{nine}], expect: denied, rule: cap.1",
        f"{PAY}, {pay(1)}, earlier: [{nine.replace('04T00:00', '03T23:59')}], expect: runs",
        f"{PAY.replace('kim', 'lee')}, {pay(1)}, expect: denied, rule: roles",
        f"{PAY.replace('kim', 'han')}, {pay(101)}, expect: denied, rule: approval.line.0",
        f"user: kim, tool: transfer, {pay(1)}, expect: denied, rule: precheck",
        f"{CLOSE}, at: 2027-01-04T06:59:00Z, expect: confirm",
        f"{CLOSE}, at: 2027-01-04T07:00:00Z, expect: denied",
        f"{CLOSE}, at: 2027-01-01T10:00, expect: denied",
    )

    assert [(case.name, case.problem) for case in report.cases if not case.passed] == []
    assert [(rule.rule, rule.untested) for rule in report.untested] == [
        ("require.0", "never_denied")
    ]
    assert not (tmp_path / ".mapae").exists()


async def test_the_command_reports_failures_and_unreached_rules(bank, tmp_path):
    await check(
        bank,
        f"{PAY}, {pay(101)}, expect: approval",
        f"{PAY}, {pay(101)}, expect: approval, line: [park], name: <wrong>",
        f"{PAY}, {pay(0)}, expect: denied, rule: cap",
        f"{PAY}, {pay(101)}, expect: runs",
    )

    done = run_cli("policy", "test", "cases.yaml", "--junit", "out.xml", "--json", cwd=tmp_path)

    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, [r["passed"] for r in records[:4]]) == (1, [True, False, False, False])
    assert {(r["tool"], r["rule"]) for r in records[4:] if r["untested"] == "not_reached"} == {
        ("transfer", "approval.line.1"),
        ("close_account", "roles"),
        ("close_account", "require.0"),
    }
    failure = ElementTree.parse(tmp_path / "out.xml").find(".//*[@name='<wrong>']/failure")
    assert failure.get("message") == "Expected the line [park], but got [lee]."


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ("user: kin, tool: transfer", "there is no user 'kin'"),
        ("tool: transfr", "there is no tool 'transfr'"),
        (f"{PAY}, earlier: [{{arguments: {{amount: 1}}}}]", "cannot be counted: account"),
        (f"{PAY}, earlier: [{{at: 2027-01-05, {pay(1)}}}]", "later than"),
        ("at: 10, tool: transfer", "write a time"),
    ],
)
async def test_a_mistake_in_a_case_cannot_pass_as_a_denial(bank, case, error):
    with pytest.raises(ConfigError, match=f"line 2: .*{error}"):
        await check(bank, f"{case}, expect: denied")
