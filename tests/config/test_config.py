import traceback
from datetime import timedelta
from decimal import Decimal

import pytest

from mapae.config.loader import load
from mapae.errors import ConfigError

MODELS = 'models:\n  default: {url: "http://127.0.0.1:8000/v1", name: qwen}\n'
SECRET = "sk-0123456789abcdef"


@pytest.fixture
def read(tmp_path):
    def read(text, models=MODELS):
        (tmp_path / "mapae.yaml").write_text(models + text, encoding="utf-8")
        return load(tmp_path / "mapae.yaml")

    return read


@pytest.fixture
def refusal(read):
    def refusal(*args, **kwargs):
        with pytest.raises(ConfigError) as caught:
            read(*args, **kwargs)
        assert "\n" not in str(caught.value)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
        return str(caught.value)

    return refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_by_notepad_loads(tmp_path, monkeypatch, encoding):
    text = MODELS + "agents:\n  default:\n    instructions: |\n      안녕\n      하세요\n"
    (tmp_path / "mapae.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    monkeypatch.chdir(tmp_path)
    config = load("mapae.yaml")
    assert config.agents["default"].instructions == "안녕\n하세요\n"
    assert config.path("tools.py") == tmp_path / "tools.py"
    assert "line 5" in str(config.error(("agents", "default", "instructions"), "wrong."))


@pytest.mark.parametrize(
    "text", ["no", "NO", "on", "true", "0012", "12", "1:30", "3.10", "1e3", "0x1F", "2026-01-02"]
)
def test_text_stays_as_written(read, text):
    config = read(f"users:\n  {text}:\n    tenant: {text}\n    roles:\n      - {text}\n")
    assert (config.users[text].tenant, config.users[text].roles) == (text, [text])


def test_numbers_and_switches_are_read_by_their_field(read):
    config = read(
        "users: {kim: {attributes: {level: 3, branch: 0012, vip: true, code: '7'}}}\n"
        "limits: {steps: 010, seconds: 1.5}\n"
        "tools:\n"
        "  pay: {trusted: no, same_if: false, cap: {sum: 1, max: 12345678901234567.89}}\n"
    )
    assert config.users["kim"].attributes == {
        "level": 3,
        "branch": "0012",
        "vip": "true",
        "code": "7",
    }
    assert (config.limits.steps, config.limits.seconds) == (10, 1.5)
    pay = config.tools["pay"]
    assert (pay.trusted, pay.same_if, pay.cap.sum) == (False, False, "1")
    assert pay.cap.max == Decimal("12345678901234567.89")


def test_an_empty_section_is_empty_and_never_loosens_a_contract(read):
    config = read(
        "sources:\nlimits:\nusers:\n  kim:\ntools:\n  pay:\n    risk:\n    roles:\n    approval:\n"
    )
    assert (config.sources, config.limits.steps, config.users["kim"].roles) == ({}, 25, [])
    pay = config.tools["pay"]
    assert "risk" not in pay.model_fields_set
    assert (pay.roles, pay.approval.expires) == ([], timedelta(hours=24))


def test_variables_and_files_are_inserted_as_text(read, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPS", "7")
    monkeypatch.setenv("ODD", "a: [b, ${STEPS}")
    (tmp_path / "key.txt").write_bytes(b"\xef\xbb\xbfabc\r\n")
    config = read(
        "limits:\n  steps: ${STEPS}\n"
        'users: {kim: {tenant: "${ODD}", roles: ["x-${file:key.txt}", "$${STEPS} $5"]}}\n'
    )
    assert config.limits.steps == 7
    assert config.users["kim"].tenant == "a: [b, ${STEPS}"
    assert config.users["kim"].roles == ["x-abc", "${STEPS} $5"]


def test_files_that_may_hold_a_key_are_known_also_to_a_copy(read, tmp_path):
    (tmp_path / "token.txt").write_text("abc")
    config = read("default_user: ${file:token.txt}\nstorage: {key: our.key}\n")
    copy = config.model_copy(update={"storage": read("").storage})
    assert copy.secret_files == [tmp_path / n for n in ("mapae.yaml", "token.txt", "our.key")]


def test_weights_that_do_not_exist_are_named_with_their_line(read, tmp_path):
    (tmp_path / "here.gguf").touch()
    config = read("  a: {local: here.gguf}\n  b: {local: Qwen/Qwen3-4B}\n  c: {local: m/x.gguf}\n")
    for model in ("default", "a", "b"):
        config.check_weights(model)
    with pytest.raises(ConfigError, match=r"line 5: models.c.local: there is no /.*x.gguf"):
        config.check_weights("c")


def test_aliases_and_merges(read):
    config = read("tools:\n  a: &a {risk: read, roles: [x]}\n  b:\n    risk: Write\n    <<: *a\n")
    assert (config.tools["b"].risk, config.tools["b"].roles) == ("write", ["x"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tool:\n", "line 3: tool: unknown key. Did you mean 'tools'?"),
        (
            "tools:\n  a:\n    Risk: read\n",
            "line 5: tools.a.Risk: unknown key. Did you mean 'risk'",
        ),
        ("tools:\n  a:\n    require:\n    - rule: x\n    - rul: y\n", "7: tools.a.require.1.rul: "),
        ("tools:\n  a: {require: [{rule: x, els: y}]}\n", "Did you mean 'else'?"),
        ("tools:\n  a: {idempotency: {heder: K}}\n", "Did you mean 'header'?"),
        ("tools:\n  a: {idempotency: {}}\n", "give either `header` or `argument`."),
        ("agents: {a: {criteria: [{else: x}]}}\n", "give one of `schema`, `rule` and `function`."),
        ("users:\n  kim: {zzz: 1}\n", "The keys here are roles, tenant"),
        ("tools:\n  a: {risk: critcal}\n", "Did you mean 'critical'?"),
        ("tools:\n  a: {roles: support}\n", "tools.a.roles: expected a list such as [a, b]."),
        ("tools:\n  a: {cap: {}}\n", "line 4: tools.a.cap.max: this key is required."),
        ("tools:\n  a:\n    bind:\n      who:\n", "line 6: tools.a.bind.who: expected text."),
        ("tools:\n  a: {cap: {max: 1,000,000}}\n", "line 4: inside { }, put a space"),
        (
            "tools:\n  a:\n    cap: {max: 1, within: 30}\n",
            "line 5: tools.a.cap.within: write `day`",
        ),
        ("tools:\n  a:\n    approval:\n      when: ! args.small\n", "line 6: a value that starts"),
        ("limits: {steps: true}\n", "limits.steps: expected a whole number"),
        ("limits: {seconds: 1:30}\n", "limits.seconds: expected a number"),
        ("limits: {steps: 0}\n", "limits.steps: must be greater than or equal to 1."),
        ("tools:\n  a: {risk: critical}\n  a: {risk: read}\n", "line 5: `a` is already on line 4."),
        ("users:\n\tkim:\n", "line 4: YAML takes spaces, not tabs."),
        ("limits:\n  steps:\u00a05\n  errors: 1\n", "line 5: a colon on or near this line has a"),
        ("default_user: a: b\n", "line 3: check the indentation"),
        ("users: {kim: {}\nlimits:\n", "from line 3"),
        ("users: {kim: {tenant: ${T}}}\n", "line 3: inside { } or [ ], a variable needs quotes"),
        ("default_user: ${MAPAE_UNSET}\n", "line 3: default_user: the environment variable MAPAE"),
        ("default_user: ${A:-b}\n", "write ${NAME}"),
        ("default_user: ${file:none.txt}\n", "cannot read none.txt: No such file"),
        ("sources:\n  shop:\n", "line 4: sources.shop: a source needs exactly one"),
        ("---\nlimits:\n", "single document"),
        ("x: " + "[" * 5000, "nested more than 50"),
        ("x: &x [*x]\n", "aliases expanded"),
        ("x: &x {<<: *x}\n", "aliases expanded"),
        ("privacy: {allow: [a, 1,000 won]}\n", "line 3: inside [ ], write numbers without"),
        ("tools:\n  a:\n    precheck:\n      tool:\n", "line 6: tools.a.precheck.tool: this key"),
        ("#" * 2_000_000, "larger than 2,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(refusal, text, expected):
    assert expected in refusal(text)


def test_commas_between_items_need_no_space(read):
    config = read(
        "users: {kim: {roles: [a,b,2026,100, 200]}}\n"
        "sources: {s: {screen: {browser: 'http://127.0.0.1', size: [800,600]}}}\n"
    )
    assert config.users["kim"].roles == ["a", "b", "2026", "100", "200"]
    assert config.sources["s"].screen.size == [800, 600]


def test_a_billion_laughs_are_refused(refusal):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10)]
    assert "200,000" in refusal("a0: &a0 x\n" + "".join(levels))


@pytest.mark.parametrize(
    "entry",
    [
        f"apikey: {SECRET}",
        f"api_key:{SECRET}",
        f"api_key: a,{SECRET}",
        f"api_key: [{SECRET}]",
        f'api_key: "{SECRET}',
        f"api_key: *{SECRET}",
        f"api_key: !{SECRET} ",
        f"api_key: {SECRET}, context: many",
        'context: "${KEY}"',
        'provider: "${KEY}"',
    ],
)
def test_no_error_shows_a_secret(refusal, monkeypatch, entry):
    monkeypatch.setenv("KEY", SECRET)
    assert "line " in refusal("", models=f"models:\n  default: {{name: qwen, {entry}}}\n")


def test_a_file_that_is_no_config(tmp_path, refusal):
    assert "must hold sections" in refusal("", models="")
    assert refusal("limits:", models="") == "models: this key is required."
    assert "must hold sections" in refusal("", models="- a\n")
    with pytest.raises(ConfigError, match="There is no config at"):
        load(tmp_path / "none.yaml")
    with pytest.raises(ConfigError, match="Cannot read"):
        load(tmp_path)
    (tmp_path / "old.yaml").write_bytes((MODELS + "# 한글\n").encode("cp949"))
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(tmp_path / "old.yaml")
