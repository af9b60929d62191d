from support import in_turn
from support.openai_client import client_of, say

from mapae import Table, tool
from mapae.testing import call

SCRIPT = in_turn(call("fees"), call("export_table", table="t1", format="csv"), "Here it is.")


@tool(risk="read")
def fees() -> Table:
    return Table.from_rows(["phone", "fee"], [("010-1234-5678", 1), ("010-2345-6789", 2)])


async def test_a_file_is_only_for_its_requester_and_auditors(serve):
    users = {"kim": {}, "lee": {}, "han": {"roles": ["auditor"]}}
    served = await serve(SCRIPT, fees, users=users, privacy={"reveal_roles": ["auditor"]})
    kim, lee, han = [await served.client(user, can_decide=True) for user in users]
    events = (await kim.post("/v1/agent/chat", json={"message": "Export", "stream": False})).json()
    [file] = events["results"][-1]["files"]
    url = f"/v1/files/{file['id']}"

    got = await kim.get(url)
    assert got.headers["content-disposition"] == 'attachment; filename="t1.csv"'
    assert "010-****-5678" in got.text and got.text == (await han.get(url)).text
    assert (await lee.get(url)).status_code == (await kim.get(f"{url}0")).status_code == 404
    assert (await kim.get(url, params={"reason": "Curious"})).status_code == 403
    assert "010-1234-5678" in (await han.get(url, params={"reason": "Ticket 4"})).text
    linked = await han.get(url, params={"reason": "x"}, headers={"sec-fetch-site": "cross-site"})
    assert linked.status_code == 403
    await kim.delete(f"/v1/conversations/{events['results'][0]['conversation']}")
    assert (await kim.get(url)).status_code == 404


async def test_an_openai_client_gets_a_link(serve):
    served = await serve(SCRIPT, fees)
    assert f"[t1.csv]({served.url}/v1/files/" in str(await say(await client_of(served), "Export"))
