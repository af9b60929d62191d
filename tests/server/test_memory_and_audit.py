import re

from mapae.testing import call


async def test_memory_is_its_owners_and_auditors_read_it_without_personal_data(serve):
    served = await serve([])
    await served.runtime.memory.remember(
        await served.runtime.users.get("kim"), "phone", "010-1234-5678"
    )
    kim, program = await served.client("kim", True), await served.client("kim")
    correction = {"topic": "phone", "value": "010-2345-6789"}
    assert (await program.post("/v1/memory/correct", json=correction)).status_code == 403
    assert (await kim.post("/v1/memory/correct", json=correction)).status_code == 200

    async def values(client, path="/v1/memory"):
        return [entry["value"] for entry in (await client.get(path)).json()["memory"]]

    han = await served.client("han")
    assert await values(kim) == ["010-2345-6789"]
    assert await values(han) == []
    assert await values(await served.client("seo"), "/v1/users/kim/memory") == ["[PHONE]"]
    assert (await han.post("/v1/memory/forget", json={"topic": "phone"})).status_code == 404
    await kim.post("/v1/memory/forget", json={"topic": "phone"})
    assert await values(kim) == []


async def test_a_deleted_conversation_loses_its_text_and_keeps_its_facts(serve):
    served = await serve(["Hello."])
    kim, seo, bae = [await served.client(user) for user in ("kim", "seo", "bae")]
    run = (await served.ask(kim, "A secret.", conversation="c1"))[0]["run"]
    assert (await seo.delete("/v1/conversations/c1")).status_code == 403
    assert (await kim.delete("/v1/conversations/c1")).json()["conversations"] == 1
    assert "secret" not in (await seo.get(f"/v1/runs/{run}/events")).text

    [trail] = (await seo.get("/v1/audit", params={"run": run})).json()["runs"]
    assert (trail["user"], trail["status"]) == ("kim", "answered")
    assert (await bae.get("/v1/audit", params={"run": run})).json() == {"runs": []}
    assert (await seo.get("/v1/audit/seals")).json()["number"] >= 1
    assert (await kim.get("/v1/audit")).status_code == 403


async def test_a_full_value_takes_the_role_a_person_and_sight_of_it(serve, shop):
    def script(request):
        phone = re.search(r"\[PHONE\w+\]", request.messages[-1].content)[0]
        return call("refund", order_id=phone, amount=1)

    served = await serve(script, *shop.tools, privacy={"reveal_roles": ["approver"]})
    events = await served.ask(await served.client("kim"), "Refund 010-1234-5678.")
    shown = next(e["arguments"]["order_id"] for e in events if e["type"] == "approval_needed")

    async def reveal(user, can_decide=True, value=shown):
        client, body = await served.client(user, can_decide), {"reason": "To call.", "value": value}
        response = await client.post(f"/v1/runs/{events[0]['run']}/reveal", json=body)
        return (
            response.json()["values"][0]["value"] if response.is_success else response.status_code
        )

    assert await reveal("lee") == "010-1234-5678"
    assert await reveal("lee", can_decide=False) == await reveal("kim") == 403
    assert await reveal("lee", value="") == await reveal("lee", value="PHONE_1") == 403
