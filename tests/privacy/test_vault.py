"""Placeholders: made, restored, shown and streamed."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mapae.messages import ToolSpec
from mapae.privacy.vault import (
    BadPlaceholder,
    PersonalDataWithheld,
    Policy,
    Vault,
    admit_placeholders,
)
from mapae.values import Placeholders

POLICY = Policy()
PIECES = [
    "김철수",
    "010-1234-5678",
    "010 9999 5678",
    "110-123-456789",
    "900101-1234567",
    "4111 1111 1111 1111",
    "kim@corp.example",
    "서울 강남구 테헤란로 152, 3층",
    "성명: 이솔",
    "계좌 3333084471259",
    "15000000원",
    "고객님",
    "the order is on its way",
    "확인했습니다",
]
clauses = st.tuples(st.sampled_from(PIECES), st.sampled_from([". ", "로 ", ",\n", "입니다. "]))
sentences = st.lists(clauses.map("".join), max_size=8).map("".join)
jumbles = st.lists(st.sampled_from([*PIECES, *" -:[]_1님", "계좌"]), max_size=10).map("".join)


@pytest.fixture
def vault():
    return Vault(POLICY, {})


@given(sentences | jumbles)
def test_masking_again_changes_nothing_and_restoring_undoes_it(text):
    table = Placeholders()
    masked = Vault(POLICY, table).mask({"text": text})
    assert Vault(POLICY, table).mask(masked) == masked
    assert Vault(POLICY, table).restore(masked, {}) == {"text": text}
    assert len(set(table.values())) == len(table)


def test_one_short_placeholder_for_each_value(vault):
    first = vault.mask("110-123-456789")
    assert re.fullmatch(r"\[ACCOUNT_[a-z][a-z2-9]{2}\]", first)
    assert vault.mask("１１０-123-456789") == first
    many = vault.mask([f"010-1234-{n:04}" for n in range(2000)])
    assert len({name.rpartition("_")[2] for name in many}) == 2000


def test_a_value_is_known_again_without_context_also_to_other_vaults():
    table = Placeholders()
    early = Vault(POLICY, table)
    assert early.mask("이수는 140123456789") == "이수는 140123456789"
    masked = Vault(POLICY, table).mask({"성명": "이수", "to": "140-123-456789"})
    again = early.mask("이수는 이수했다 140123456789")
    assert re.fullmatch(rf"{re.escape(masked['성명'])}는 이수했다 \[ACCOUNT_\w+\]", again)


def test_what_only_a_field_gave_away_stays_hidden_elsewhere(vault):
    text, other = "허준 1401234567 신용불량", Vault(POLICY, {})
    vault.mask({"cust_nm": "허준", "acct": "1401234567", "grade": "신용불량"}, {"grade": "mask"})
    assert other.mask(text) == text
    other.learn(vault.found(text))
    assert re.sub(r"_\w+", "", other.mask(text)) == "[NAME] [ACCOUNT] [HIDDEN]"


@pytest.mark.parametrize(
    ("value", "field", "real"),
    [
        (110123456789, {"type": "integer"}, 110123456789),
        (110123456789, {"type": "string"}, "110123456789"),
        (110123456789, {}, 110123456789),
        ("110123456789", {}, "110123456789"),
        ("110-123-456789", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, 110123456789),
        ("110-123-456789", {"type": "string", "pattern": r"^\d+$"}, "110123456789"),
        ("01012345678", {"type": "string", "pattern": r"^\d{3}-\d{4}-\d{4}$"}, "010-1234-5678"),
        ("0012345678", {"type": "string"}, "0012345678"),
        ("0012345678", {"type": "integer"}, "0012345678"),
    ],
)
def test_a_value_comes_back_in_its_fields_form(vault, value, field, real):
    masked = vault.mask({"rows": [{"account": value}]})
    assert masked["rows"][0]["account"].startswith("[")
    row = {"properties": {"account": field}}
    schema = {"properties": {"rows": {"items": {"$ref": "#/$defs/row"}}}, "$defs": {"row": row}}
    assert vault.restore(masked, schema) == {"rows": [{"account": real}]}


def test_placeholders_from_nowhere_are_refused_and_miscopied_ones_are_not(vault):
    mine, foreign = vault.mask("010-1234-5678"), Vault(POLICY, {}).mask("kim@corp.example")
    for wrong in (foreign, foreign[1:-1], "call [PHONE_1]", "[PHONE_NUMBER]"):
        with pytest.raises(BadPlaceholder):
            vault.restore({"to": wrong}, {})
    for copy in (mine[1:-1], mine.lower(), mine.replace("_", "\\_")):
        assert vault.restore({"to": copy}, {}) == {"to": "010-1234-5678"}
        with pytest.raises(PersonalDataWithheld):
            vault.restore({"to": f"find {copy}"}, {}, kinds=["email"])
    assert vault.restore({"code": "[ISO_9001]"}, {}) == {"code": "[ISO_9001]"}
    sorts = {"properties": {"by": {"enum": ["NAME_asc"]}}}
    assert vault.restore({"by": "NAME_asc"}, sorts) == {"by": "NAME_asc"}


def test_a_suffix_alone_is_its_placeholder():
    vault = Vault(POLICY, {"[PHONE_f49]": "010-1234-5678", "[NAME_usd]": "김철수"})
    for copy in ("f49", "[f49]", "F49", "phone_f49"):
        assert vault.repair_placeholders({"to": [copy]}) == {"to": ["[PHONE_f49]"]}
        assert vault.restore({"to": copy}, {}) == {"to": "010-1234-5678"}
    assert vault.restore({"to": "f49"}, {"properties": {"to": {"enum": ["f49"]}}}) == {"to": "f49"}
    others = {"currency": "USD", "seat": "f48", "memo": "gate f49", "n": 49}
    assert vault.repair_placeholders(others) == vault.restore(others, {}) == others


def test_another_mapaes_placeholder_goes_back_to_it_alone(vault):
    same = vault.mask("110-123-456789")  # the other one may choose the same suffix
    adopted = vault.mask(vault.adopt({"to": same, "text": "[CARD_NO]"}, "bank"))
    assert adopted.pop("text") == "[CARD_NO]"
    assert vault.restore(adopted, {}, kinds=[], source="bank") == {"to": same}
    assert vault.display(adopted) == {"to": f"{same}@bank"}
    with pytest.raises(BadPlaceholder, match="came from bank"):
        vault.restore(adopted, {}, source="shop")


@pytest.mark.parametrize(
    ("real", "shown"),
    [
        ("김철수", "김*수"),
        ("허준 고객님", "허* 고객님"),
        ("010-1234-5678", "010-****-5678"),
        ("900101-1234567", "900101-1******"),
        ("chulsoo@corp.example", "ch***@corp.example"),
        ("서울 강남구 테헤란로 152", "서울 강남구 ***"),
        ("M12345678", "M12******"),
    ],
)
def test_what_people_see(vault, real, shown):
    assert vault.display(vault.mask(real)) == shown


def test_values_that_look_alike_can_be_told_apart(vault):
    def shown(text):
        other = Vault(POLICY, {})
        return other.display(other.mask(text))

    one, another = shown("110-123-456789"), shown("110-999-996789")
    assert one.startswith("110-***-**6789#") and another.startswith("110-***-**6789#")
    assert one != another and one == shown("110-123-456789")
    assert len(set(vault.display(vault.mask(["김철수", "김민수"])))) == 2


@given(sentences, st.integers(1, 9))
def test_a_stream_adds_up_to_the_whole_however_it_is_cut(text, size):
    table = Placeholders()
    vault = Vault(POLICY, table)
    text = f"{vault.mask('박영희 010-1234-5678 010 9999 5678')}로. {text}"
    before, stream = dict(table), vault.stream()
    pieces = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    streamed = "".join(pieces) + stream.flush()
    assert table == before
    assert streamed == vault.display(vault.mask(text))


def test_a_stream_holds_little_back(vault):
    stream = vault.stream()
    assert stream.feed("the order is on its w") == "the order is on its "
    assert len(stream.feed("x" * 5000)) > 4000


def test_schemas_admit_placeholders_only_where_personal_data_may_go(vault):
    others = {
        "amount": {"type": "integer"},
        "order_id": {"type": "string", "pattern": r"^O-\d+$"},
        "day": {"type": "string", "format": "date"},
        "name": {"type": "string"},
    }
    personal = {
        "account_no": {"type": "integer", "description": "Where to."},
        "contact": {"$ref": "#/$defs/mobile"},
        "cc": {"anyOf": [{"type": "array", "items": {"format": "email", "type": "string"}}]},
        "rrn": {"type": "string", "minLength": 13},
    }
    mobile = {"type": "string", "pattern": r"^010-\d{4}-\d{4}$"}
    schema = {"type": "object", "properties": others | personal, "$defs": {"mobile": mobile}}
    spec = admit_placeholders(ToolSpec(name="t", description="", parameters=schema))
    assert others.items() <= spec.parameters["properties"].items()
    assert admit_placeholders(spec) == spec
    checker = Draft202012Validator(
        spec.parameters, format_checker=Draft202012Validator.FORMAT_CHECKER
    )
    real = {"account_no": 110123456789, "contact": "010-1234-5678", "cc": ["a@b.kr"]}
    real["rrn"] = "9001011234567"
    assert checker.is_valid(real) and checker.is_valid(vault.mask(real))
    assert not checker.is_valid({"contact": "tomorrow"})


@pytest.mark.parametrize(
    ("record", "rules", "secret"),
    [
        ({"name": "John Smith", "phone": "010-1234-5678", "price": 9}, {"price": "drop"}, "John"),
        ({"name": "John Smith", "010-1234-5678": "main"}, {}, "John"),
        ({"amount": "01012345678"}, {}, "12345678"),
    ],
)
def test_one_masking_leaves_nothing_for_a_second(record, rules, secret):
    vault = Vault(POLICY, {})
    masked = vault.mask(record, rules)
    assert secret not in str(masked) and vault.mask(masked, rules) == masked
