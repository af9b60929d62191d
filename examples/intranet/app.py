"""An invented bank's old intranet: frames, table layout, EUC-KR and no API.

Run with `python app.py [PORT]`. Transfers are appended to transfers.jsonl beside this file.
"""

import json
import sys
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

LEDGER = Path(__file__).with_name("transfers.jsonl")
CUSTOMERS = {
    "C-1001": ("김하늘", "010-0000-1001", "110-000-100101"),
    "C-1002": ("박도윤", "010-0000-1002", "110-000-100202"),
}
HEAD = """<html><head><title>한빛은행 업무지원</title><style>
body {font: 13px Gulim, sans-serif; background: #eeeeee}
th {background: #c8d0dc} td, th {padding: 5px 14px}
input {border: 1px solid #666666; height: 24px}
</style></head>"""
FRAMES = """<frameset cols="150,*"><frame src="/menu"><frame name="main" src="/search">
</frameset></html>"""
MENU = '<b>한빛은행</b><hr><a href="/search" target="main">고객조회</a>'
SEARCH = """<h3>고객조회</h3><form action="/search"><table border="1"><tr><th>고객번호</th>
<td><input name="id" title="고객번호" style="background: #ffffa0"></td>
<td><input type="submit" value="조 회" style="background: #80b0ff"></td></tr></table></form>"""
FOUND = """<table border="1"><tr><th>고객명</th><th>전화번호</th><th>계좌번호</th><th></th></tr>
<tr><td>{1}</td><td>{2}</td><td>{3}</td>
<td><a href="/form?id={0}" style="background: #a0e0a0; padding: 4px">선택</a></td></tr></table>"""
FORM = """<h3>지급 이체</h3>
<form method="post" action="/transfer" onsubmit="return confirm('이체하시겠습니까?')">
<input type="hidden" name="id" value="{0}"><table border="1">
<tr><th>고객명</th><td>{1}</td></tr><tr><th>계좌번호</th><td>{3}</td></tr>
<tr><th>금액</th><td><input name="amount" title="금액" style="background: #a0ffff"></td></tr>
<tr><th>적요</th><td><input name="memo" title="적요" style="background: #ffd0ff"></td></tr>
</table><p><input type="submit" value="이 체" style="background: #ffa060"></form>"""


class Intranet(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        id = dict(parse_qsl(url.query)).get("id", "").strip().upper()
        customer = CUSTOMERS.get(id)
        if url.path == "/form" and customer:
            self.show(FORM.format(id, *customer))
        elif url.path == "/search":
            found = FOUND.format(id, *customer) if customer else "조회 결과가 없습니다." * bool(id)
            self.show(SEARCH + found)
        else:
            self.show(MENU if url.path == "/menu" else FRAMES)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode("ascii")
        form = dict(parse_qsl(body, encoding="cp949"))
        amount = form.get("amount", "").replace(",", "")
        if form.get("id") not in CUSTOMERS or not amount.isdecimal():
            self.show("<h3>입력 오류</h3>")
            return
        transfer = {"id": form["id"], "amount": int(amount), "memo": form.get("memo", "")}
        with LEDGER.open("a", encoding="utf-8") as ledger:
            print(json.dumps(transfer, ensure_ascii=False), file=ledger)
        self.show(f"<h3>이체 완료</h3>{int(amount):,}원, {escape(transfer['memo'])}")

    def show(self, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=euc-kr")
        self.end_headers()
        self.wfile.write((HEAD + body).encode("cp949", "xmlcharrefreplace"))


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8800
    ThreadingHTTPServer(("127.0.0.1", port), Intranet).serve_forever()
