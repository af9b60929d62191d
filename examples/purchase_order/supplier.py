"""An invented supplier that takes each order, and then hangs up without a reply."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

PRICES = {"toner": 48000, "paper": 5200}
quotes, orders = {}, {}


class Supplier(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        wanted = parse_qs(url.query).get("id", [""])[0]
        self.reply(list(orders.values()) if url.path == "/orders" else quotes.get(wanted))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/quotes":
            price, id = PRICES.get(body["item"].lower().rstrip("s")), f"Q-{len(quotes) + 1}"
            if price:
                quotes[id] = {"quote_id": id, **body, "total": price * body["quantity"]}
            self.reply(quotes.get(id))
        elif (key := self.headers["Idempotency-Key"]) in orders:
            self.reply(orders[key])
        else:
            orders[key] = {"order_id": f"PO-{len(orders) + 1}", **body}

    def reply(self, found):
        self.send_response(404 if found is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps("Not found." if found is None else found).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8711), Supplier)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
