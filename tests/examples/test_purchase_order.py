import subprocess
import sys

import httpx2
from support import approval_request, approve, statuses

from mapae import Runtime
from mapae.testing import ScriptedModel, call


async def test_a_supplier_that_loses_its_reply_gets_one_order(example, monkeypatch):
    config = example("purchase_order")
    script = [
        call("request_quote", item="toner", quantity=20),
        call("place_order", quote_id="Q-1", total=900000),
        call("place_order", quote_id="Q-1", total=960000),
        "Ordered.",
    ]
    command = [sys.executable, config.parent / "supplier.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as supplier:
        try:
            url = supplier.stdout.readline().strip()
            monkeypatch.setenv("SUPPLIER_URL", url)
            async with Runtime.open(config, models={"default": ScriptedModel(script)}) as runtime:
                waiting = await runtime.run(
                    "Get a quote for 20 toner (about 900,000), then order it."
                )
                done = await approve(runtime, waiting, "lee")
                record = await runtime.events(done.run, everything=True)
            orders = httpx2.get(f"{url}/orders", trust_env=False).json()
        finally:
            supplier.kill()
    assert approval_request(waiting).card.summary.startswith("Order quote Q-1 for 960,000 won.")
    assert statuses(done) == ["ok", "denied", "ok"]
    assert [event.type for event in record].count("resent") == 1
    assert orders == [{"order_id": "PO-1", "quote_id": "Q-1", "total": 960000, "buyer": "kim"}]
