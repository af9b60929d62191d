import asyncio
import json

import pytest

from mapae import tool
from mapae.privacy.policy import WINDOW
from mapae.privacy.vault import Policy, Vault
from mapae.schemas import validator
from mapae.testing import call
from mapae.values import json_parts

FILLER = "the parcel was delivered on time. " * 1000
KEY = "\n".join(f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC{n:04}" for n in range(300))


@pytest.mark.parametrize("shift", [-14, -6, -1, 0])
@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("계좌번호: ", "1002345678901", " "),
        ("", "010-2345-6789", " "),
        ("-----BEGIN PRIVATE KEY-----\n", KEY, "\n-----END PRIVATE KEY-----\n"),
    ],
    ids=["labelled", "plain", "long"],
)
def test_a_value_on_the_edge_of_a_window_is_found_whole(shift, before, value, after):
    text = f"{FILLER[: WINDOW + shift - 1]} {before}{value}{after}{FILLER}"
    assert [found for _, found in Policy().values(text)] == [value]


ACCOUNTS = [str(731_482_950_617 + 7919 * n) for n in range(700)]
NAMES = [f"Zo{a}u{b}i Ve{b}o{a}a" for a in "bdfgklmnprstvz" for b in "bdfgklmnprstvz"]


@pytest.mark.parametrize(
    ("label", "values", "gap"),
    [
        ("계좌번호: ", ACCOUNTS, ", "),
        ("계좌번호: ", ACCOUNTS[:200], ", 48213957, "),
        ("Customer name: ", NAMES, ", "),
        ("Customer name: ", NAMES, " (010-2345-6789), "),
    ],
    ids=["numbers", "with invalid items", "names", "with notes"],
)
def test_a_label_covers_a_list_that_runs_past_a_window(label, values, gap):
    text = f"{FILLER[: WINDOW - 1500]} {label}{gap.join(values)}. {FILLER}"
    assert set(values) <= {found for _, found in Policy().values(text)}


async def test_threads_that_share_a_vault_give_a_value_one_placeholder():
    vault = Vault(Policy(), {})
    rows = [{"email": f"user{n}@example.com"} for n in range(3000)]
    first, second = await asyncio.gather(vault.amask(rows), vault.amask(rows[::-1]))
    assert first == second[::-1]
    assert [vault.value_of(row["email"]) for row in first] == [row["email"] for row in rows]


def test_json_in_parts_is_the_same_json():
    text = '가"\n' * 90_000
    value = {"rows": [{"n": n} for n in range(20_100)], 1: [text, {}, [text]], "": None}
    parts = list(json_parts(value))
    assert "".join(parts) == json.dumps(value, ensure_ascii=False)
    assert max(map(len, parts)) < 400_000


def test_a_long_list_gives_few_schema_errors():
    numbers = {"type": "array", "items": {"type": "integer"}}
    for keyword in ("anyOf", "oneOf"):
        [error] = validator({keyword: [numbers, {"type": "null"}]}).iter_errors(["a"] * 100_000)
        assert len(error.context) == 6
    unique, rows = validator({"uniqueItems": True}), [{"n": n} for n in range(20_000)]
    assert unique.is_valid([*rows, {"n": True}]) and not unique.is_valid([*rows, {"n": 1.0}])


async def test_a_large_result_is_stored_masked_and_read_back_whole(open_runtime):
    value = {f"k{n}": {"text": "on time " * 200, "n": n / 4} for n in range(200)}

    @tool(risk="read")
    async def fetch() -> dict:
        return value | {"phone": "010-2345-6789"}

    runtime = await open_runtime([call("fetch"), "Done."], fetch)
    outcome = await runtime.run("Fetch it.")
    for reader in (runtime, await open_runtime([])):
        [result] = [e for e in await reader.events(outcome.run) if e.type == "tool_result"]
        assert result.to_json()["result"] == value | {"phone": "010-****-6789"}
