import runpy

import pytest
from support import approval_request, approve, results
from support.cli import run_cli
from support.stub_server import StubServer

from mapae import MapaeError, Runtime
from mapae.testing import ScriptedModel, call

PAYER, PAYEE, OTHER_BANK = "110-123-456789", "220-345-678901", "333-456-789012"


async def test_a_transfer_passes_the_line_and_reaches_the_core_once(example):
    config = example("bank")
    core = runpy.run_path(str(config.parent / "mock_core.py"))["Core"]()
    transfers = [(PAYEE, 150_000_000), (OTHER_BANK, 7000), ("999-000-111222", 8000)]
    script = [
        reply
        for payee, amount in transfers
        for reply in (call("transfer", from_account=PAYER, to_account=payee, amount=amount), "Ok.")
    ]

    async def ask(payee, amount):
        # The duty officer may transfer at any hour. The policy cases cover the clerks' hours.
        return await runtime.run(f"Send {amount} won from {PAYER} to {payee}.", user="yoon")

    with StubServer(lambda request: core.handle(request.path[-8:], request.json)) as service:
        text = config.read_text("utf-8").replace("http://127.0.0.1:8712", service.url)
        config.write_text(text, "utf-8")
        async with Runtime.open(config, models={"default": ScriptedModel(script)}) as runtime:
            waiting = await ask(*transfers[0])
            with pytest.raises(MapaeError):
                await approve(runtime, waiting, "park")
            await approve(runtime, waiting, "choi", "park", "jung")
            assert not core.ledger
            endings = [await approve(runtime, waiting, "han")]
            record = await runtime.events(waiting.run, everything=True)
            endings += [await approve(runtime, await ask(*one), "lee") for one in transfers[1:]]
    votes = [event for event in record if event.type == "vote"]
    assert (votes[0].user, votes[0].on_behalf_of) == ("choi", "lee")
    assert [r.status for one in endings for r in results(one)] == ["ok", "ok", "failed"]
    assert len(core.ledger) == 2
    header = approval_request(waiting).card.sent.arguments["dataHeader"]
    assert (header["chnl_cd"], header["oprt_id"], len(header["guid"])) == ("AI", "yoon", 32)
    body = {"acno": PAYER, "opp_acno": PAYEE, "trns_amt": 150_000_000}
    assert core.ledger[0] == {"dataHeader": header, "dataBody": body}


def test_the_policy_cases_pass(example):
    done = run_cli("policy", "test", "policy-cases.yaml", cwd=example("bank").parent)
    assert done.returncode == 0, done.stdout + done.stderr
