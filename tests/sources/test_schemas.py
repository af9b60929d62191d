"""References, as the programs that write schemas really spell them."""

import pytest
from support import results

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
    tool = Tool("save", "", schema, execute, contract=Contract(risk="read"))
    script = [call("save", rows=[{"admin": True}]), call("save", rows=[{"name": "a"}]), "Done."]
    outcome = await (await open_runtime(script, tool)).run("Go")
    said = [result.result for result in results(outcome)]
    assert said == ["rows.0.admin: no such field (allowed: name).", "saved"]
