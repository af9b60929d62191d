"""Measures the recall and false positives of masking, compared with ko-pii alone.

    uv run python benchmarks/privacy.py DATA [--rows even] [--errors] [--kiwi] [--speed]

DATA holds pii/ and statutes/. The odd rows are reported. The rules were tuned on both halves.
"""

import argparse
import json
import random
import re
import time
import uuid
from collections import Counter
from pathlib import Path

from mapae import Config
from mapae.privacy.vault import Policy, Vault
from mapae.values import Placeholders

KINDS = {
    "RRN": "RRN",
    "FRN": "FRN",
    "PHONE": "PHONE",
    "FAX": "PHONE",
    "EMAIL": "EMAIL",
    "CARD": "CARD",
    "ACCOUNT": "ACCOUNT",
    "PASSPORT": "PASSPORT",
    "DRIVER_LICENSE": "LICENSE",
    "ADDRESS": "ADDRESS",
    "PERSON": "NAME",
    "DT_BIRTH": "BIRTH",
    "VEHICLE": "PLATE",
}
SERVICE_NUMBER = re.compile(r"1[568]\d\d-\d{4}")
POLICY = Policy()


def ko_pii(text):
    from ko_pii import detect_all

    return [(f.start, f.end, KINDS[f.label]) for f in detect_all(text) if f.label in KINDS]


def with_kiwi():
    model = {"url": "http://127.0.0.1:9/v1", "name": "unused"}
    config = Config.model_validate({"models": {"default": model}, "privacy": {"kiwi": True}})
    return Policy(config).find


def rows(path, which):
    lines = path.read_text(encoding="utf-8").splitlines()
    return [
        json.loads(line) for line in {"even": lines[::2], "odd": lines[1::2], "all": lines}[which]
    ]


def recall(find, documents, errors):
    """A value is found if all its digits, or the whole name, are masked everywhere it appears."""
    found, total = Counter(), Counter()
    for document in documents:
        text = document["text"]
        covered = {at for start, end, _ in find(text) for at in range(start, end)}
        for label in document["pii"]:
            kind, value = KINDS.get(label["type"]), label["text"]
            if not kind or value not in text or SERVICE_NUMBER.fullmatch(value):
                continue
            secret = r"\w" if kind in ("NAME", "EMAIL") or not re.search(r"\d", value) else r"\d"
            places = [match.start() for match in re.finditer(secret, value)]
            starts = [match.start() for match in re.finditer(re.escape(value), text)]
            left = [start for start in starts if any(start + at not in covered for at in places)]
            total[kind] += 1
            found[kind] += not left
            if left and errors:
                print(
                    "  missed", kind, value, repr(text[max(0, left[0] - 14) :][: len(value) + 24])
                )
    figures = {kind: ratio(found[kind], total[kind]) for kind in sorted(total)}
    for kind in ("NAME", "BIRTH", "PLATE"):
        del found[kind], total[kind]
    return figures | {"all but names, births, plates": ratio(found.total(), total.total())}


def klue(find, sentences, errors):
    right = marked = found = full = 0
    for sentence in sentences:
        text = sentence["text"]
        people = [(e["start"], e["end"]) for e in sentence["entities"] if e["type"] == "PS"]
        names = [(start, end) for start, end, kind in find(text) if kind == "NAME"]
        for start, end in names:
            is_right = any(start < b and a < end for a, b in people)
            right, marked = right + is_right, marked + 1
            if errors and not is_right:
                print("  no person:", text[start:end], repr(text[max(0, start - 8) : end + 8]))
        for a, b in people:
            if re.fullmatch("[가-힣]{3}", text[a:b]):
                found, full = found + any(s <= a and b <= e for s, e in names), full + 1
    return {"KLUE precision": ratio(right, marked), "KLUE 3-syllable names": ratio(found, full)}


def false_masks(find, texts, errors):
    spans = [text[max(0, a - 6) : b + 6] for text in texts for a, b, _ in find(text)]
    if errors:
        print("  false masks:", spans[:60])
    return f"{len(spans)} ({len(spans) * 10_000 / sum(map(len, texts)):.2f} per 10,000)"


def orders(count):
    draw = random.Random(5)
    return [
        {
            "order_id": f"26{draw.randint(1, 12):02}15{draw.randrange(10**7):07}",
            "payment_id": str(draw.randrange(10**15, 10**16)),
            "uuid": str(uuid.UUID(int=draw.getrandbits(128))),
            "amount": draw.randrange(1500, 1900) * 10_000,
            "balance": draw.randrange(10**13),
            "timestamp": draw.randrange(1_700_000_000_000, 1_800_000_000_000),
            "created": f"2026-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}T09:30:00+09:00",
            "item": {"name": draw.choice(["김치냉장고", "정기예금", "Tea set"]), "code": "005930"},
            "memo": f"{draw.randrange(1500, 1900) * 10_000}원 결제, 문의 1588-1234",
        }
        for _ in range(count)
    ]


def ratio(part, whole):
    return f"{part}/{whole} ({part / max(whole, 1):.1%})"


def speed(statutes, documents):
    def seconds(value, repeats=1):
        began = time.process_time()
        for _ in range(repeats):
            Vault(POLICY, {}).mask(value)
        return (time.process_time() - began) / repeats

    law, dense = "\n".join(statutes), "\n".join(document["text"] for document in documents)
    seconds(dense)
    for name, text in {"statutes": law, "statutes x10": law * 10, "dense documents": dense}.items():
        size = len(text.encode()) / 1e6
        print(f"{name}: {size:.2f} MB at {size / seconds(text):.1f} MB/s")
    for count in (3, 3000):
        size = len(json.dumps(orders(count), ensure_ascii=False).encode()) / 1000
        each = seconds(orders(count), 3000 // count) * 1000 / size
        print(f"JSON of {size:.0f} kB: {each:.3f} ms per kB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", choices=["even", "odd", "all"], default="odd")
    parser.add_argument("--errors", action="store_true", help="list Mapae's, and skip the others")
    parser.add_argument("--kiwi", action="store_true", help="needs the kiwi extra")
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    documents = rows(next(given.data.glob("pii/ko_pii*.jsonl")), given.rows)
    sentences = rows(next(given.data.glob("pii/klue*.jsonl")), given.rows)
    statutes = [path.read_text(encoding="utf-8") for path in given.data.glob("statutes/*.md")]
    if given.speed:
        return speed(statutes, documents)
    finders = {"Mapae": POLICY.find} | ({} if given.errors else {"ko-pii alone": ko_pii})
    finders |= {"Mapae and Kiwi": with_kiwi()} if given.kiwi else {}
    business = orders(500)
    as_text = [json.dumps(order, ensure_ascii=False) for order in business]
    for name, find in finders.items():
        print(name)
        figures = recall(find, documents, given.errors) | klue(find, sentences, given.errors)
        figures["false masks, statutes"] = false_masks(find, statutes, given.errors)
        figures["false masks, orders as text"] = false_masks(find, as_text, given.errors)
        for figure, value in figures.items():
            print(f"  {figure:30}{value}")
    table = Placeholders()
    Vault(POLICY, table).mask(business)
    print(f"Mapae's false masks on the orders as JSON: {len(table)}")
    return None


if __name__ == "__main__":
    main()
