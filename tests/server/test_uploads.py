import base64

import openai
import pytest
from support import in_turn
from support.openai_client import client_of

from mapae.journal import uploads

TEXT = "환불 기한은 금요일이다.".encode()


async def notes(served, response):
    state = (await served.runtime.snapshot(response.headers["x-mapae-run"])).state
    return " ".join(note.text for note in state.started.notes)


async def test_an_upload_is_only_its_owners_and_does_not_last(serve, monkeypatch):
    served = await serve(in_turn("Read."), server={"body_bytes": 1000})
    kim, lee = await served.client("kim"), await served.client("lee")

    async def upload(client=kim, name="메모.txt"):
        return await client.post("/v1/files", files={"file": (name, TEXT + b" " * 800_000)})

    async def ask(client, id):
        body = {"message": "언제까지?", "files": [id], "stream": False, "conversation": None}
        return await client.post("/v1/agent/chat", json=body)

    assert (await upload(served.anyone("wrong"))).status_code == 401
    assert "a.exe cannot be attached" in (await upload(name="a.exe")).text
    id = (await upload()).json()["id"]
    assert (await ask(lee, id)).status_code == (await ask(kim, __file__)).status_code == 404
    answered = await ask(kim, id)
    assert "금요일" in await notes(served, answered)
    await kim.delete(f"/v1/conversations/{answered.json()['results'][0]['conversation']}")
    assert (await ask(kim, id)).status_code == 404
    monkeypatch.setattr(uploads, "KEEP_SECONDS", 0)
    assert (await ask(kim, (await upload()).json()["id"])).status_code == 404


async def test_openai_file_parts_are_attached(serve):
    served = await serve(in_turn("Read."), server={"body_bytes": 1000})
    client = await client_of(served)

    async def ask(*turns):
        messages = [{"role": "user", "content": content} for content in turns]
        create = client.chat.completions.with_raw_response.create
        return await notes(served, await create(model="default", messages=messages))

    data = "data:text/plain;base64," + base64.b64encode(TEXT + b"\n" * 2000).decode()
    inline = {"type": "file", "file": {"filename": "memo.txt", "file_data": data}}
    uploaded = await client.files.create(file=("memo.txt", TEXT), purpose="user_data")
    assert "금요일" in await ask([inline], "언제까지?")
    assert "금요일" in await ask([{"type": "file", "file": {"file_id": uploaded.id}}])
    with pytest.raises(openai.BadRequestError, match="does not fetch"):
        await ask([{"type": "image_url", "image_url": {"url": served.url}}])
    with pytest.raises(openai.APIStatusError, match="1,000 bytes"):
        await ask([inline, {"type": "text", "text": "x" * 1000}])
