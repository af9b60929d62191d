import asyncio
import json
import ssl
import subprocess
from contextlib import closing, suppress

import pytest
from support import approve, in_turn, statuses
from support.databases import on_postgres

from mapae.errors import ConfigError, MapaeError, StorageError
from mapae.testing import call

REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "Refunded.")


@pytest.fixture
def join(open_runtime, temporal, shop):
    """Opens one more process of the cluster."""
    return lambda **more: open_runtime(REFUND, *shop.tools, **{"engine": temporal.engine} | more)


@on_postgres
async def test_only_the_worker_advances_and_temporal_learns_only_the_id(join, temporal):
    from temporalio.client import Client

    server, worker = await join(), await join()
    async with worker.worker():
        done = await approve(
            server, await server.run("A secret refund of 39,000 on O-17"), "lee", "park"
        )
    assert (done.content, server.model.requests) == ("Refunded.", [])

    client = await Client.connect(temporal.engine["temporal"], namespace=temporal.NAMESPACE)
    history = await client.get_workflow_handle(
        f"{server._engine._queue}-{done.run}"
    ).fetch_history()
    carried = [
        json.loads(payload.data or "null")
        for event in history.events
        for attributes in [getattr(event, event.WhichOneof("attributes"))]
        for name in ("input", "result")
        for payload in getattr(getattr(attributes, name, None), "payloads", ())
    ]
    assert {value for value in carried if not isinstance(value, float | None)} == {done.run}


@on_postgres
async def test_a_run_with_no_worker_says_why_it_waits(join, caplog):
    server = await join()
    await server.start("Refund 39,000 on O-17")
    await server.start("Refund again")
    await server.stop()
    assert caplog.text.count("until `mapae worker` is started") == 1


@on_postgres
async def test_a_timer_expires_an_approval(join):
    runtime = await join(tools={"refund": {"approval": {"expires": "2s"}}})
    async with runtime.worker():
        cursor = await runtime.start("Refund 39,000 on O-17")
        while not (outcome := await runtime.outcome(cursor.run)).ending:
            await asyncio.sleep(0.1)
    assert statuses(outcome) == ["denied"]


@on_postgres
async def test_a_run_whose_wake_up_was_lost_is_advanced(join, monkeypatch):
    server, worker = await join(), await join()
    monkeypatch.setattr(server._engine, "wake", lambda run: None)
    async with worker.worker():
        sweeping = asyncio.create_task(worker.work())
        assert (await server.run("Refund 39,000 on O-17")).waiting[0].reason == "approval"
        sweeping.cancel()


@on_postgres
@pytest.mark.parametrize("wrong", [{"namespace": "missing"}, {"tls": True}])
async def test_a_worker_that_cannot_use_temporal_says_so(join, temporal, wrong):
    runtime = await join(engine=temporal.engine | wrong)
    with pytest.raises(MapaeError, match=r"Temporal at .* cannot be used"):
        async with runtime.worker():
            pass


@on_postgres
async def test_mutual_tls_with_a_private_authority(join, temporal, tmp_path):
    def certify(name, *signer):
        files = "-keyout", f"{name}.key", "-out", f"{name}.pem"
        kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        command = ["openssl", "req", "-x509", *kind, "-subj", f"/CN={name}", *files, *signer]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    certify("ca")
    names, leaf = "subjectAltName=DNS:temporal.test", "basicConstraints=CA:FALSE"
    certify("own", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names, "-addext", leaf)
    tls = {"ca": "ca.pem", "certificate": "own.pem", "key": "own.key"}
    tls = {field: str(tmp_path / file) for field, file in tls.items()}
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls["ca"])
    context.load_cert_chain(tls["certificate"], tls["key"])
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def pass_on(reader, writer):
        behind = await asyncio.open_connection("127.0.0.1", temporal.port)
        await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    with closing(await asyncio.start_server(pass_on, "127.0.0.1", 0, ssl=context)) as front:
        address = f"127.0.0.1:{front.sockets[0].getsockname()[1]}"
        engine = {"temporal": address, "tls": tls | {"server_name": "temporal.test"}}
        runtime = await join(engine=temporal.engine | engine)
        async with runtime.worker():
            assert (await runtime.run("Refund 39,000 on O-17")).waiting[0].reason == "approval"


@on_postgres
async def test_another_key_is_refused(join, tmp_path):
    await join()
    (tmp_path / "data/master.key").write_text("A" * 43 + "=")
    with pytest.raises(StorageError, match="does not match this database"):
        await join()


async def test_sqlite_is_refused(open_runtime):
    with pytest.raises(ConfigError, match="Temporal needs PostgreSQL"):
        await open_runtime([], engine={"temporal": "127.0.0.1:9"})
