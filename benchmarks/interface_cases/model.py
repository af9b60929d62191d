"""The scripted model. It answers only from its prompt, so a right answer shows Mapae's work."""

import json
import re

from mapae.testing import call

PHONE = re.compile(r"010-\d{4}-\d{4}")
CODE = re.compile(r"K-\d{6}")


def reply(request):
    """The request's first word says what to do, and `results` are those of the calls so far."""
    messages = request.messages
    asked = max(at for at, message in enumerate(messages) if message.role == "user")
    notes, _, text = messages[asked].content.rpartition("\n\n")
    verb, _, rest = text.partition(" ")
    results = [message.content for message in messages[asked:] if message.role == "tool"]
    earlier = "\n".join(message.content for message in messages[1:asked]) + notes
    return VERBS[verb](rest, results, earlier)


def repeat(text, results, earlier):
    return text


def find(orders, results, earlier):
    if left := orders.split()[len(results) :]:
        return call("get_order", order_id=left[0])
    return " ".join("{order_id} paid {paid}.".format(**json.loads(found)) for found in results)


def transfer(text, results, earlier):
    account, amount = text.split()
    return results[0] if results else call("transfer", account=account, amount=int(amount))


def read(file, results, earlier):
    if not results:
        return call("read_notes", file=file)
    return "masked" if "[PHONE_" in results[0] and not PHONE.search(results[0]) else "leaked"


def recall(topic, results, earlier):
    return re.search(rf"{topic}\W+({CODE.pattern})", earlier)[1]


def search(words, results, earlier):
    return CODE.search(results[0])[0] if results else call("search_knowledge", query=words)


def total(column, results, earlier):
    if not results:
        return call("query_table", sql=f'select sum("{column}") as total from t1')
    return str(json.loads(results[-1])["rows"][0]["total"])


def query(sql, results, earlier):
    return total("amount", results[1:], earlier) if results else call("query_dw", sql=sql)


def refund(text, results, earlier):
    first, count = map(int, text.split())
    columns = {"order_id": "order_id", "amount": "fee"}
    steps = [
        call("list_fees", first=first, count=count),
        call("for_each_row", table="t1", tool="refund", columns=columns),
        "refunded",
    ]
    return steps[len(results)]


VERBS = {
    verb.__name__.title(): verb
    for verb in (repeat, find, transfer, read, recall, search, total, query, refund)
}
