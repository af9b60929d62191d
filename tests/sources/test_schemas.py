"""References, as the programs that write schemas really spell them."""

from typing import Annotated

import pytest
from pydantic import Field
from support import results

from mapae import tool
from mapae.config.contract import Contract
from mapae.testing import call
from mapae.tools import Tool

ROW = {"type": "object", "properties": {"name": {"type": "string"}}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
CHAIN = {f"n{n}": {"$ref": f"#/$defs/n{n + 1}"} for n in range(12)} | {"n12": ROW}


async def execute(arguments, context):
    return "saved"


@pytest.mark.parametrize(
    ("rows", "more"),
    [
        ({"items": {"$ref": "#/properties/first/anyOf/0"}}, {}),
        ({"items": {"$ref": "#/$defs/%ED%96%89"}}, {"$defs": {"행": ROW}}),
        ({"items": {"$ref": "#/$defs/n0"}}, {"$defs": CHAIN}),
        ({"prefixItems": [ROW]}, {}),
        ({"items": [ROW]}, DRAFT_7),
    ],
)
async def test_an_undeclared_field_is_refused_however_its_object_is_reached(
    open_runtime, rows, more
):
    fields = {"first": {"anyOf": [ROW, {"type": "null"}]}, "rows": {"type": "array", **rows}}
    schema = {"type": "object", "properties": fields, **more}
    saver = Tool("save", "", schema, execute, contract=Contract(risk="read"))
    script = [call("save", rows=[{"admin": True}]), call("save", rows=[{"name": "a"}]), "Done."]
    outcome = await (await open_runtime(script, saver)).run("Go")
    said = [result.result for result in results(outcome)]
    assert said == ["rows.0.admin: no such field (allowed: name).", "saved"]


async def test_a_function_with_a_unicode_pattern_or_an_invalid_default_can_be_called(open_runtime):
    @tool(risk="read")
    def find(
        label: Annotated[str, Field(pattern=r"^\p{L}+$")], rows: Annotated[int, Field(ge=1)] = 0
    ) -> int:
        return rows

    script = [call("find", label="예금"), call("find", label="1"), "Done."]
    good, bad = results(await (await open_runtime(script, find)).run("Go"))
    assert (good.status, good.result) == ("ok", 0)
    assert bad.status != "ok"
