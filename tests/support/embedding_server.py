"""A fake embedding and reranking server."""

from support.stub_server import Reply, StubServer


class EmbeddingServer(StubServer):
    """A text's vector says which of a few subjects it mentions."""

    SUBJECTS = ("휴가 vacation", "병가 sick", "지점 branch")

    def __init__(self):
        super().__init__(self.answer)
        self.url += "/v1"
        self.texts, self.down, self.longest = [], False, 10**6

    def models(self, name="small", reranker=False):
        models = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}}
        roles = ["embedding", "reranker"][: 1 + reranker]
        return models | {role: {"url": self.url, "name": name, "retries": 0} for role in roles}

    def vector(self, text):
        last = text.rpartition(" > ")[2]
        subjects = [3.0 * any(word in last for word in s.split()) for s in self.SUBJECTS]
        return [*subjects, 1.0]

    def answer(self, request):
        body = request.json
        texts = body.get("input") or [*body["documents"], body["query"]]
        if self.down:
            return Reply(503, {})
        if max(map(len, texts)) > self.longest:
            return Reply(400, {})
        self.texts += texts
        rows = [
            {"index": n, "embedding": self.vector(text), "relevance_score": "반차" in text}
            for n, text in enumerate(texts)
        ]
        return {"data": rows[::-1], "results": rows}
