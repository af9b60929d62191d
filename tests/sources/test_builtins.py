import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapae import ToolError
from mapae.errors import ConfigError
from mapae.sources.builtins.calculator import calculate
from mapae.sources.builtins.clock import Clock


@pytest.mark.parametrize("zone", ["Asia/Seoul", "asia/seoul", "Seoul", "KST"])
def test_the_clock_knows_time_zones(zone):
    told = Clock(None).get_current_time(zone)
    now = datetime.fromisoformat(told["datetime"])
    assert (told["timezone"], now.utcoffset()) == ("Asia/Seoul", timedelta(hours=9))
    assert abs(now - datetime.now(UTC)) < timedelta(minutes=1)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../../etc/passwd", "GMT+9"])
def test_the_clock_refuses_other_names(zone):
    with pytest.raises(ToolError, match="such as Asia/Seoul"):
        Clock(None).get_current_time(zone)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", 0.3),
        ("1,250,000 * 0.035", 43750),
        ("round(1,234.565, 2)", 1234.57),
        ("round(1,250,000/3,2)", 416666.67),
        ("round(1,250,2)", 1250),
        ("round(2.5) + round(1250, -2)", 1303),
        (" 2 + 3^2 × 2 ÷ 4", 6.5),
        ("-2 ** 2", -4),
        ("1 / 3 * 3", 1),
        ("2 / 3", 0.666666666666667),
        ("2 ** 100", 2**100),
        ("12345678901234567.89 + 0.02", "12345678901234567.91"),
        ("-7 // 2 * 10 + -7 % 2", -39),
        ("200,000 * 15%", 30000),
        ("1000 * (1 + 5%) ** 2", 1102.5),
        ("max(1000, 2500) - min(1,2) + abs(-1) + sqrt(16)", 2504),
    ],
)
async def test_calculate(open_catalog, call, expression, result):
    assert await call((await open_catalog()).tools["calculate"], expression=expression) == result


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("9**9**9", "more than 100 digits"),
        ("1e999999999", "more than 100 digits"),
        ("0.1 ** 1000", "more than 100 digits"),
        ("1 / 0", "Division by zero"),
        ("0 ** -1", "Division by zero"),
        ("sqrt(-1)", "no value"),
        ("1,25", "Use numbers"),
        ("max(100,200)", "without commas"),
        ("200 + 10%", "what the percentage is of"),
        ("__import__('os').getpid()", "Use numbers"),
        ("'a' * 3", "Use numbers"),
        ("", "Use numbers"),
        ("1+" * 2000 + "1", "longer than"),
        ("-" * 1900 + "1", "too many parts"),
    ],
    ids=lambda value: value[:20],
)
def test_calculate_refuses(expression, why):
    with pytest.raises(ToolError, match=why):
        calculate(expression)


@given(st.lists(st.sampled_from([*"0129.,+-*/%^() e", "**", "round(", "max(", "True"])))
def test_calculate_gives_a_number_or_a_refusal(parts):
    try:
        result = calculate("".join(parts))
    except ToolError:
        return
    assert isinstance(result, Decimal)
    assert result.is_finite()


@pytest.fixture
async def file_read(tmp_path, open_catalog):
    data, sibling = tmp_path / "data", tmp_path / "data2"
    data.mkdir()
    sibling.mkdir()
    (sibling / "secret.txt").write_text("secret")
    (data / ".env").write_text("secret")
    (data / "규정.txt").write_bytes(("가" * 249 + "\r\n").encode("utf-8-sig"))
    (data / "picture.png").write_bytes(b"\x89PNG")
    (data / "link.txt").symlink_to(sibling / "secret.txt")
    (data / "linked").symlink_to(sibling)
    (data / "loop").symlink_to(data / "loop")
    os.mkfifo(data / "pipe")
    catalog = await open_catalog("builtins: {file_read: {folder: data, page: 100}}")
    return catalog.tools["file_read"]


async def test_a_long_file_comes_in_pages(file_read, call):
    pages = [await call(file_read, path="규정.txt", page=page) for page in (1, 2, 3)]
    assert "".join(page["text"] for page in pages) == "가" * 249 + "\n"
    assert pages[0]["pages"] == 3
    with pytest.raises(ToolError, match="1 to 3"):
        await call(file_read, path="규정.txt", page=4)


async def test_nothing_outside_the_folder_is_read_or_listed(file_read, call, tmp_path):
    outside = ["../data2/secret.txt", "..\\data2\\secret.txt", "../none", "..", ".env", "link.txt"]
    outside += ["linked/secret.txt", "loop/../link.txt", str(tmp_path / "data2/secret.txt")]
    for path in outside:
        with pytest.raises(ToolError, match="outside"):
            await call(file_read, path=path)
    listed = (await call(file_read, path="."))["text"].split()
    assert "규정.txt" in listed
    assert not {".env", "link.txt", "linked/"} & set(listed)


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("규정.md", "Did you mean '규정.txt'"),
        ("picture.png", "is not utf-8"),
        ("pipe", "no such file"),
        ("a\0b", "not a file name"),
        ("a" * 5000, "too long"),
    ],
    ids=lambda value: ascii(value[:12]),
)
async def test_what_is_no_text_file_says_so(file_read, call, path, why):
    with pytest.raises(ToolError, match=why):
        await call(file_read, path=path)


async def test_the_config_is_never_read_and_the_folder_must_exist(open_catalog, call):
    catalog = await open_catalog("builtins: {file_read: {folder: .}}")
    with pytest.raises(ToolError, match="outside"):
        await call(catalog.tools["file_read"], path="mapae.yaml")
    with pytest.raises(ConfigError, match=r"line 2: .* is not a folder"):
        await open_catalog("builtins: {file_read: {folder: none}}")


async def test_the_master_key_is_never_read_in_a_visible_data_folder(open_catalog, call, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/master.key").write_text("secret")
    text = "storage: {url: 'sqlite:///kept/mapae.db'}\nbuiltins: {file_read: {folder: .}}"
    with pytest.raises(ToolError, match="outside"):
        await call((await open_catalog(text)).tools["file_read"], path="kept/master.key")
