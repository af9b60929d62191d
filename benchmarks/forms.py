"""How many small forms does a real model fill in by element references, in real Chromium?

    uv run python benchmarks/forms.py --url URL --out results.jsonl
    uv run python benchmarks/forms.py --summary results.jsonl

A form is right if its server received exactly the expected values, once, and the run answered.
The forms are model-written. Tune with `--tuning`, which runs two other forms.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from measuring import (
    costs,
    model_name,
    parser_for,
    print_table,
    print_transcript,
    read_results,
    record,
)
from model_proxy import Proxy, open_proxy
from ways import Setup, mapae


class Form(NamedTuple):
    title: str
    html: str
    request: str
    expected: dict[str, str]


TUNING = [
    Form(
        "Parking pass",
        """<p><label>Plate <input name=plate></label>
        <p><label>Zone <select name=zone><option>North<option>South</select></label>
        <p><button>Apply</button>""",
        "Apply for a parking pass for plate KX-41 in the South zone.",
        {"plate": "KX-41", "zone": "South"},
    ),
    Form(
        "도서 대출",
        """<table><tr><th><label for=a>도서명</label><td><input id=a name=book>
        <tr><th><label for=b>기간(일)</label><td><input id=b name=days></table>
        <label><input type=checkbox name=remind> 반납 알림</label>
        <input type=submit value=대출>""",
        "토지를 14일 동안 대출해 줘. 반납 알림도 켜 줘.",
        {"book": "토지", "days": "14", "remind": "on"},
    ),
]
FORMS = [
    Form(
        "Book a room",
        """<p><label for=a>Room</label> <input id=a name=room>
        <p><label for=b>People</label> <input id=b name=people type=number>
        <p><button>Book</button> <button type=reset>Clear</button>""",
        "Book room B-12 for 6 people.",
        {"room": "B-12", "people": "6"},
    ),
    Form(
        "비품 신청",
        """<table><tr><th>품목<td><input name=item title=품목>
        <tr><th>수량<td><input name=count title=수량></table><input type=submit value=신청>""",
        "볼펜 20개 신청해 줘.",
        {"item": "볼펜", "count": "20"},
    ),
    Form(
        "New ticket",
        """<p><label>Subject <input name=subject></label>
        <p><label>Priority <select name=priority><option>Low<option>Normal<option>High</select>
        </label><p><button>Create ticket</button>""",
        'Open a high-priority ticket with the subject "Printer jam".',
        {"subject": "Printer jam", "priority": "High"},
    ),
    Form(
        "휴가 신청",
        """<div><label>사번 <input name=staff></label></div>
        <div><label>종류 <select name=kind><option>연차<option>반차<option>병가</select></label>
        </div><button>제출</button>""",
        "사번 E-307로 병가를 신청해 줘.",
        {"staff": "E-307", "kind": "병가"},
    ),
    Form(
        "Newsletter",
        """<p><label>Email <input name=email type=email></label>
        <p><label><input type=checkbox name=digest> Weekly digest</label>
        <p><button>Subscribe</button>""",
        "Subscribe ops@corp.example to the newsletter, with the weekly digest.",
        {"email": "ops@corp.example", "digest": "on"},
    ),
]


@asynccontextmanager
async def serving(form: Form, received: list[dict]) -> AsyncIterator[str]:
    async def handle(request: web.Request) -> web.Response:
        body = f"<form method=post action=/sent>{form.html}</form>"
        if request.method == "POST":
            received.append(dict(await request.post()))
            body = "<p>Received." if form.title.isascii() else "<p>접수되었습니다."
        page = f"<title>{form.title}</title><h1>{form.title}</h1>{body}"
        return web.Response(text=page, content_type="text/html")

    app = web.Application()
    app.router.add_routes([web.get("/", handle), web.post("/sent", handle)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def run_form(id: str, form: Form, proxy: Proxy, options: argparse.Namespace) -> dict:
    received: list[dict] = []
    async with serving(form, received) as url:
        config = {
            "sources": {"site": {"screen": {"browser": url}}},
            "agents": {"default": {"sources": ["site"]}},
        }
        setup = Setup(id, proxy.url, await model_name(proxy), "", [], config=config)
        proxy.begin("")
        async with mapae(setup) as say:
            answer = await say(form.request)
    fault = "" if answer else "no answer"
    if received != [form.expected]:
        fault = "WRONG VALUES SENT" if received else "not sent"
    result = {"id": id, "way": "tree", "fault": fault, "received": received, "answer": answer}
    result |= await costs(proxy)
    record(result, f"FAILED, {fault}" if fault else "right", options.out)
    if options.verbose:
        print_transcript(proxy, setup.log)
        print(f"    answer {answer!r}\n    received {received}\n", flush=True)
    return result


async def measure(options: argparse.Namespace) -> list[dict]:
    results = []
    async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
        for number, form in enumerate(TUNING if options.tuning else FORMS, 1):
            id = f"form-{'tuning-' * options.tuning}{number:02}"
            if not options.only or id in options.only:
                results.append(await run_form(id, form, proxy, options))
    return results


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", action="store_true", help="run the tuning forms")
    options = parser.parse_args()
    results = read_results(options.summary) if options.summary else asyncio.run(measure(options))
    if not results:
        parser.error("no form matches; an id looks like form-01")
    row = {
        "right": f"{sum(not result['fault'] for result in results)}/{len(results)}",
        "wrong values sent": sum(result["fault"] == "WRONG VALUES SENT" for result in results),
        "calls a form": f"{sum(result['model_calls'] for result in results) / len(results):.1f}",
        "s a form": f"{sum(result['seconds'] for result in results) / len(results):.0f}",
    }
    print_table([row])


if __name__ == "__main__":
    main()
