# /// script
# requires-python = ">=3.11"
# dependencies = ["sentence-transformers"]
# ///
"""A sentence-transformers model behind /v1/embeddings on loopback, for retrieval.py.

uv run --script benchmarks/embedding_server.py [PORT [MODEL]]
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

model = SentenceTransformer(sys.argv[2] if len(sys.argv) > 2 else MODEL, device="cpu")
known: dict[str, list[float]] = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, model.encode(new).tolist(), strict=True))
        rows = [{"index": n, "embedding": known[text]} for n, text in enumerate(texts)]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows}).encode())

    def log_message(self, *arguments: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8001), Handler)
print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
