"""Text and numbers cross unchanged, and documents with common mistakes still work."""

import pytest
from support.stub_server import Reply

FORM = "application/x-www-form-urlencoded"
XML = '<?xml version="1.0" encoding="EUC-KR"?><a>똠방</a>'


def post(media_type, **fields):
    return {"post": {"requestBody": {"content": {media_type: {"schema": {"properties": fields}}}}}}


@pytest.mark.parametrize("encoding", ["utf-8", "cp949"])
async def test_replies_are_decoded_or_refused(api, service, encoding):
    call = (await api({"paths": {"/a": {"get": {}, "post": {}}}}, encoding=encoding)).try_call
    for content_type, text, codec in [
        ("text/xml", XML, "cp949"),
        ('text/csv; charset="KS_C_5601-1987"', "똠방", "cp949"),
        ("text/plain;charset=MS949", "똠방", "cp949"),
        ("text/plain;charset=utf-8", "똠방", "utf-8"),
        ("text/plain", "똠방", "utf-16"),
        ("text/csv", "똠방", encoding),
    ]:
        reply = Reply(200, text.encode(codec), {"Content-Type": content_type})
        service.reply = lambda request, reply=reply: reply
        assert (await call("get_a")).result == text
    service.reply = lambda request: Reply(200, b"a\xff\xff")
    read = await call("get_a")
    assert (read.status, "`encoding`" in read.result) == ("failed", True)
    assert (await call("post_a")).status == "unknown"


async def test_requests_are_encoded_as_declared(api, service):
    query = {"get": {"parameters": [{"name": "q", "in": "query"}]}}
    paths = {"/q": query, "/form": post(FORM, a={}), "/json": post("application/json", a={})}
    paths["/utf"] = post(f"{FORM};charset=UTF-8", a={})
    call = (await api({"paths": paths}, encoding="euc-kr")).try_call
    await call("get_q", q="월세")
    for tool in ("post_form", "post_json", "post_utf"):
        await call(tool, a="월")
    assert "U+1F600" in (await call("post_form", a="😀")).result
    assert service.requests[0].target == "/q?q=%BF%F9%BC%BC"
    bodies = [request.body for request in service.requests[1:]]
    assert bodies == [b"a=%BF%F9", b'{"a":"\\uc6d4"}', b"a=%EC%9B%94"]
    assert service.requests[1].headers["Content-Type"] == f"{FORM}; charset=euc-kr"


async def test_numbers_are_exact(api, service):
    service.reply = lambda request: Reply(200, b'{"sum": 1234567890123456.78, "rate": 0.1}')
    paths = {"/a": post(FORM, usd={"multipleOf": 0.01}, rate={})}
    call = (await api({"paths": paths})).try_call
    result = await call("post_a", usd=19.99, rate=0.00001)
    assert result.result == {"sum": "1234567890123456.78", "rate": 0.1}
    assert service.requests[0].form == {"usd": "19.99", "rate": "0.00001"}
    assert (await call("post_a", usd=19.991)).status == "invalid"


@pytest.mark.parametrize("key", ["ab+cd/efgh==", "ab%2Bcd%2Fefgh%3D%3D"])
async def test_a_public_data_portal_document(api, service, caplog, key):
    parameters = [
        {"name": "ServiceKey", "in": "query", "type": "string", "required": True},
        {"name": "ids", "in": "query", "type": "array", "items": "string"},
        {"name": "rows", "in": "query", "type": "Int", "maximum": "10", "default": "all"},
    ]
    odd = [{"name": "a", "in": "query", "type": "array", "items": 5}]
    paths = {"/list": {"get": {"parameters": parameters}}, "/odd": {"get": {"parameters": odd}}}
    service.reply = lambda request: {"key": request.query[-1][1]}
    runtime = await api({"host": "portal.invalid/B1/rates", "paths": paths}, api_key=key)
    assert (await runtime.try_call("get_list", ids=["a"])).result == {"key": "[credential]"}
    assert service.requests[0].target == "/B1/rates/list?ids=a&ServiceKey=ab%2Bcd%2Fefgh%3D%3D"
    assert (await runtime.try_call("get_list", rows=11)).status == "invalid"
    assert "left out GET /odd: `items` must be a schema" in caplog.text
