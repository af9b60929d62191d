from playwright.async_api import expect
from support import in_turn

from mapae import Table, tool
from mapae.testing import call


@tool(risk="read")
def fees() -> Table:
    rows = [
        ("강남지점", "2026-01-01", 1250000),
        ("종로", "2026-02-01", -30000),
        ("판교 테크노밸리", "2026-04-01", 830500),
    ]
    return Table.from_rows(["지점", "월", "수수료"], rows)


async def test_an_answer_shows_its_charts_and_downloads(serve, visit):
    charts = [call("plot_table", table="t1"), call("plot_table", table="t1", kind="line", x="월")]
    script = in_turn(call("fees"), [*charts, call("export_table", table="t1")], "Here they are.")
    served = await serve(script, fees)
    outcome = await served.runtime.run("Chart the fees.", user="kim")
    page = await visit(served, "kim", f"/runs/{outcome.run}")
    await expect(page.locator("img.chart").last).to_have_js_property("naturalWidth", 720)
    async with page.expect_download() as download:
        await page.get_by_role("link", name="t1.xlsx").click()
    assert (await (await download.value).path()).read_bytes().startswith(b"PK")
