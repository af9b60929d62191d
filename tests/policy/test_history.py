import asyncio
import io
import json

from support import call_and_confirm, config_for

from mapae import Runtime, User
from mapae.audit import Query
from mapae.config.loader import load
from mapae.policy.history import differences
from mapae.policy.redaction import Redactor

SECRETS = """
models:
  default: {url: "http://127.0.0.1:9/v1", name: m, api_key: s3cret-a}
storage: {url: "postgresql://app:s3cret-b@db.corp.example/mapae"}
network: {proxy: "http://me:s3cret-c@proxy.corp.example:8080"}
telemetry: {otlp: "http://me:s3cret-d@otel.corp.example/t?k=s3cret-e", headers: {X-A: s3cret-f}}
server: {webhook: {url: "https://hooks.corp.example/s3cret-g", secret: s3cret-h-long-enough}}
users:
  kim: {tenant: "${SHORT}", attributes: {api_token: s3cret-i, branch: mapo}}
knowledge: ${SECRET}
sources:
  a: {mcp: {command: [node, server.js, -p, s3cret-j, --key=s3cret-k], env: {A: s3cret-l}}}
  b:
    mcp: {url: "https://me:s3cret-m@mcp.corp.example/s3cret-n0123456789/mcp"}
    headers: {X-B: s3cret-o}
  d: {sql: "mssql+pyodbc://me:s3cret-s@dw.corp.example/dw?PWD=s3cret-t", tables: {t: {}}}
  c: {screen: {browser: "https://app.corp.example/in?sid=s3cret-p", secrets: {pw: s3cret-q}}}
agents:
  default:
    instructions: "Use ${SECRET} and ${file:included.txt}. password: s3cret-r9"
    pattern: {graph: "${SECRET}"}
tools:
  pay: {cap: {sum: args.amount, max: "${LIMIT}"}, fields: {password: drop}}
"""


def test_the_recorded_config_has_no_secrets(tmp_path, monkeypatch):
    for name, value in {"SECRET": "s3cret-env", "SHORT": "q7z", "LIMIT": "4242"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "included.txt").write_text("s3cret-file")
    (tmp_path / "mapae.yaml").write_text(SECRETS)

    text = json.dumps(Redactor(load(tmp_path / "mapae.yaml"), lambda *_: "0" * 32).document({}))

    assert [secret for secret in ("s3cret", "q7z", "4242") if secret in text] == []
    for kept in ("${LIMIT}", "args.amount", "mapo", "server.js", "mcp.corp.example", '"drop"'):
        assert kept in text


async def test_each_config_is_recorded_once_and_named_by_its_decisions(open_runtime, shop):
    def config(roles):
        return {"tools": {"add_note": {"roles": roles}}}

    await open_runtime([], *shop.tools, **config(["support"]))
    second, _ = await asyncio.gather(*(open_runtime([], *shop.tools, **config([])) for _ in "ab"))
    denied = await call_and_confirm(second, "add_note", {"text": "a"})
    third = await open_runtime([], *shop.tools, **config(["support"]))
    done = await call_and_confirm(third, "add_note", {"text": "a"})

    again, strict, first = await third.policy.history()
    assert (again.version, again.previous, first.changes) == (first.version, strict.version, [])
    assert [change.to_json() for change in strict.changes] == [
        {"key": "tools.add_note.roles", "was": ["support"], "now": []}
    ]
    for outcome, version, types in (
        (denied, strict.version, ["run_started", "tool_result"]),
        (done, first.version, ["run_started", "approval_needed", "intent"]),
    ):
        [trail] = await third.audit.search(Query(run=outcome.run))
        assert [entry.type for entry in trail.entries if version in entry.details] == types
    await third.audit.export(export := io.BytesIO(), Query(), by=User(id="auditor"))
    assert export.getvalue().count(b"config_applied") == 3
    assert b"support" not in export.getvalue()
    assert (await third.audit.verify()).ok


async def test_recording_the_config_does_not_stand_in_the_way_of_a_restore(tmp_path):
    from mapae.audit.backup import restore

    old, new = (
        config_for({"url": f"sqlite:///{tmp_path}/{name}/db", "key": str(tmp_path / "key")})
        for name in ("old", "new")
    )
    async with Runtime.open(old) as runtime:
        await runtime.audit.backup(tmp_path / "backup", by=User(id="admin"))
    async with Runtime.open(new):
        pass

    await restore(new, tmp_path / "backup", User(id="admin"))

    async with Runtime.open(new) as runtime:
        assert (await runtime.audit.verify()).ok


def test_inserting_a_rule_is_one_difference():
    a, b, c = ({"rule": name} for name in "abc")
    [found] = differences({"require": [a, b]}, {"require": [c, a, b]})
    assert (found.key, found.was, found.now) == ("require.0", None, c)
