"""What a document's operations become, and the requests that their arguments make."""

import json

import pytest

from mapae.errors import ConfigError

BANK = """
openapi: 3.0.3
servers: [{url: "https://{host}/v{n}", variables: {host: {default: real.invalid}, n: {default: 2}}}]
paths:
  /accounts/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      parameters:
        - {name: tags, in: query, schema: {type: array, items: {type: string}}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: "page[size]", in: query, schema: {type: integer, default: "ten"}}
        - {name: where, in: query, style: deepObject, schema: {type: object}}
        - {name: more, in: query, schema: {type: object}}
        - {name: country, in: query, schema: {type: string, enum: [NO, 004]}}
        - {name: open, in: query, schema: {type: boolean}}
        - {name: X-Employee, in: header, schema: {type: string}}
    patch:
      operationId: accounts.update
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Account"}}}}
    put:
      operationId: replace
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Account"}}}
  /accounts/close-all:
    get: {operationId: 모두닫기}
  /batch:
    post:
      requestBody: {content: {application/json: {schema: {type: array, items: {type: integer}}}}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
  schemas:
    Account:
      allOf:
        - {required: [opened], properties: {opened: {type: string, readOnly: true}}}
        - required: [id]
          properties:
            id: {type: integer, minimum: 0, exclusiveMinimum: true}
            frozen: {type: boolean, default: false}
            memo: {type: string, nullable: true, pattern: '\\p{L}+'}
            parent: {$ref: "#/components/schemas/Account"}
"""

SWAGGER = """
swagger: "2.0"
basePath: /old
paths:
  /login:
    post:
      parameters:
        - {name: name, in: formData, type: string, required: true}
        - {name: codes, in: formData, type: array, items: {type: integer}, collectionFormat: pipes}
  /upload:
    post:
      parameters: [{name: file, in: formData, type: file}, {name: note, in: formData, type: string}]
  /pets:
    post:
      parameters:
        - {name: pet, in: body, required: true, schema: {properties: {name: {type: string}}}}
        - {name: ids, in: query, type: array, items: {type: integer}}
"""


async def test_names_risks_and_arguments(api):
    tools = {tool.name: tool for tool in await (await api(BANK)).tools()}
    assert {name: tool.risk for name, tool in tools.items() if tool.source == "core"} == {
        "get_accounts_by_id": "read",
        "accounts_update": "sensitive",
        "replace": "sensitive",
        "get_accounts_close-all": "read",
        "post_batch": "sensitive",
    }
    replace = tools["replace"].spec.parameters
    assert list(replace["properties"]) == ["id", "body_id", "frozen", "memo", "parent"]
    assert replace["required"] == ["id", "body_id"]
    assert "X-Employee" not in json.dumps(tools["get_accounts_by_id"].spec.parameters)


async def test_query_styles(api, service):
    runtime = await api(BANK)
    given = {"tags": ["a&b=c", "한"], "ids": ["1", "2"], "where": {"x": 1}, "country": "004"}
    result = await runtime.try_call("get_accounts_by_id", id="7", open=True, **given)
    assert (result.status, service.requests[0].path) == ("ok", "/v2/accounts/7")
    assert service.requests[0].query == [
        ("tags", "a&b=c"),
        ("tags", "한"),
        ("ids", "1,2"),
        ("where[x]", "1"),
        ("country", "004"),
        ("open", "true"),
    ]
    await runtime.try_call("get_accounts_by_id", id="7", page_size=3, country="NO")
    assert service.requests[1].query == [("page[size]", "3"), ("country", "NO")]
    for smuggled in ({"ids": ["1,2"]}, {"more": {"country": "US"}}):
        assert (await runtime.try_call("get_accounts_by_id", id="7", **smuggled)).status == "failed"
    assert len(service.requests) == 2


async def test_a_body_is_checked_in_full_and_a_patch_gets_no_defaults(api, service):
    call = (await api(BANK, url=f"{service.url}/")).try_call
    await call("replace", id="7", body_id=8, memo=None)
    await call("accounts_update", id="7", body_id=8, parent={"id": 1})
    await call("post_batch", body=[1, 2])
    assert [(request.method, request.path, request.json) for request in service.requests] == [
        ("PUT", "/accounts/7", {"id": 8, "frozen": False, "memo": None}),
        ("PATCH", "/accounts/7", {"id": 8, "parent": {"id": 1}}),
        ("POST", "/batch", [1, 2]),
    ]
    deep = {"id": 0}
    for _ in range(8):
        deep = {"id": 1, "parent": deep}
    assert "more than 0" in (await call("replace", id="7", body_id=8, parent=deep)).result
    assert "body_id: required" in (await call("accounts_update", id="7", frozen=True)).result


async def test_a_default_that_breaks_its_own_schema_is_not_written_out(api, service):
    schemas = {
        "size": {"type": "integer", "minimum": 1, "default": 0},
        "page": {"type": "integer", "default": True},
        "code": {"type": "string", "pattern": "^[A-Z]+$", "default": ""},
        "memo": {"type": ["string", "null"], "default": 5},
        "rate": {"type": "number", "default": 2},
    }
    parameters = [{"name": name, "in": "query", "schema": one} for name, one in schemas.items()]
    runtime = await api({"paths": {"/a": {"get": {"parameters": parameters}}}})
    assert (await runtime.try_call("get_a")).status == "ok"
    assert service.requests[0].query == [("rate", "2")]


async def test_swagger_bodies(api, service):
    call = (await api(SWAGGER)).try_call
    await call("post_login", name="김&x=1", codes=[1, 2])
    await call("post_upload", file="내용", note="n")
    await call("post_pets", name="Bo", ids=[1, 2])
    login, upload, pets = service.requests
    assert (login.path, login.form) == ("/old/login", {"name": "김&x=1", "codes": "1|2"})
    assert upload.headers["Content-Type"].startswith("multipart/form-data; boundary=")
    assert b'filename="file"' in upload.body
    assert "내용".encode() in upload.body
    assert (pets.json, pets.query) == ({"name": "Bo"}, [("ids", "1,2")])


async def test_a_path_value_cannot_change_the_route(api, service):
    call = (await api(BANK)).try_call
    for value in ("../admin", "..", ".", "", " ", "..;x", "7/cards", "..\\a", "close-all", "a\nb"):
        assert (await call("get_accounts_by_id", id=value)).status == "failed", value
    assert not service.requests
    for value in ("a?b=c#d", "%2e%2e", "{id}", ".profile"):
        await call("get_accounts_by_id", id=value)
    sent = [request.target.removeprefix("/v2/accounts/") for request in service.requests]
    assert sent == ["a%3Fb%3Dc%23d", "%252e%252e", "%7Bid%7D", ".profile"]


async def test_a_long_schema_is_shortened_for_the_model_alone(api):
    text = {"type": "string", "description": "설명 " * 300, "maxLength": 3}
    fields = {f"field_number_{n}": text for n in range(400)}
    body = {"properties": fields, "required": ["field_number_399"]}
    content = {"application/json": {"schema": body}}
    post = {"description": "long " * 2000, "requestBody": {"required": True, "content": content}}
    runtime = await api({"paths": {"/wide": {"post": post}}})
    spec = runtime.sources.tools["post_wide"].spec
    assert len(json.dumps(spec.model_dump(), ensure_ascii=False)) < 4000
    assert spec.parameters["required"] == ["field_number_399"]
    result = await runtime.try_call("post_wide", field_number_399="a", field_number_398="long")
    assert "field_number_398: must have at most 3" in result.result


async def test_a_remote_reference_is_never_fetched(api, service):
    remote = {"name": "q", "in": "query", "schema": {"$ref": f"{service.url}/q.json"}}
    document = {"paths": {"/a": {"get": {"parameters": [remote]}}, "/b": {"get": {}}}}
    with pytest.raises(ConfigError, match=r"GET /a: \$ref .* is outside the file"):
        await api(document, {"get_a": {"risk": "read"}})
    assert "get_b" in (await api(document, only=["get_b"])).sources.tools
    assert not service.requests


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "neither"),
        ("openapi: 3.1.0", "no `paths`"),
        ("openapi: 3.1.0\npaths: [", "cannot read it: .*line"),
        (
            "openapi: 3.1.0\npaths: {/a: {get: {parameters: [{in: query}]}}}",
            "GET /a: .* lacks `name`",
        ),
        ("openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}", "points at itself"),
        ("openapi: 3.1.0\npaths: {'@other.invalid/': {get: {}}}", "must start with /"),
        ("openapi: 3.1.0\npaths: &a {/a: *a}", "aliases add more"),
        (
            "a0: &a0 {x: y}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "aliases add more",
        ),
    ],
)
async def test_a_bad_document_is_named(api, text, said):
    with pytest.raises(ConfigError, match=f"sources.core.openapi: .*{said}"):
        await api(text)
