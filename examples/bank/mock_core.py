"""A mock of the core-banking service in core.yaml. Every result is an HTTP 200 with a code.

`GET /ledger` lists the requests that moved money. All data is made up, and is kept in memory.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

ACCOUNTS = {
    "110-123-456789": {"cust_nm": "김민준", "mgmt_brno": "0101", "blnc_amt": 900_000_000},
    "110-234-567890": {"cust_nm": "이서연", "mgmt_brno": "0101", "blnc_amt": 4_250_000},
    "220-345-678901": {"cust_nm": "박지호", "mgmt_brno": "0202", "blnc_amt": 18_700_000},
}
OTHER_BANK = "333-456-789012"
EARLIER = [
    {"trns_no": "T0098", "opp_acno": "220-345-678901", "trns_amt": 730_000, "rmrk": "월세"},
    {"trns_no": "T0099", "opp_acno": OTHER_BANK, "trns_amt": 86_000, "rmrk": "관리비"},
]


def reply(code: str, message: str, **body: object) -> dict:
    return {"rsp_cd": code, "rsp_msg": message, "dataBody": body}


def done(**body: object) -> dict:
    return reply("0000", "정상 처리되었습니다.", **body)


class Core:
    def __init__(self) -> None:
        self.accounts = {number: dict(account) for number, account in ACCOUNTS.items()}
        self.history = {number: [] for number in ACCOUNTS} | {"110-234-567890": list(EARLIER)}
        self.ledger: list[dict] = []
        self.replies: dict[str, dict] = {}
        """The reply to each transfer by its GUID, so that one sent again is not repeated."""

    def handle(self, code: str, request: dict) -> dict:
        header, body = request["dataHeader"], request["dataBody"]
        if header["chnl_cd"] != "AI":
            return reply("E001", "등록되지 않은 채널입니다.")
        if not (account := self.accounts.get(body["acno"])):
            return reply("E101", "계좌가 없습니다.")
        if code == "CBS0100Q":
            return done(acno=body["acno"], **account, prdt_cd="D01", crdt_grd="3")
        if code == "CBS0110Q":
            return done(grid=self.history[body["acno"]])
        if code == "CBS0200U":
            return self.replies.get(header["guid"]) or self.transfer(header, body, account)
        return reply("E002", "없는 거래코드입니다.")

    def transfer(self, header: dict, body: dict, account: dict) -> dict:
        payee, amount = body["opp_acno"], body["trns_amt"]
        if amount > account["blnc_amt"]:
            return reply("E102", "잔액이 부족합니다.")
        if payee not in (*self.accounts, OTHER_BANK):
            return reply("E201", "입금계좌가 없습니다.")
        account["blnc_amt"] -= amount
        if payee in self.accounts:
            self.accounts[payee]["blnc_amt"] += amount
        self.ledger.append({"dataHeader": header, "dataBody": body})
        number = f"T{100 + len(self.ledger):04}"
        row = {"trns_no": number, "opp_acno": payee, "trns_amt": amount}
        self.history[body["acno"]].append(
            row | {"rmrk": body.get("rmrk", ""), "oprt_id": header["oprt_id"]}
        )
        self.replies[header["guid"]] = done(trns_no=number, blnc_amt=account["blnc_amt"])
        # The other bank answers late, so the first reply is neither a success nor a failure.
        return reply("P001", "타행 처리중") if payee == OTHER_BANK else self.replies[header["guid"]]


def server_for(core: Core, port: int) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_json(core.ledger)

        def do_POST(self) -> None:
            try:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                result = core.handle(self.path.rpartition("/")[2], request)
                self.send_json({"dataHeader": request["dataHeader"], **result})
            except (KeyError, TypeError, ValueError):
                self.send_json(reply("E003", "전문 형식 오류입니다."))

        def send_json(self, value: object) -> None:
            content = json.dumps(value, ensure_ascii=False).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_: object) -> None:
            pass

    return HTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    server_for(Core(), int(sys.argv[1]) if sys.argv[1:] else 8712).serve_forever()
