"""Measures masking on bank messages and tool results, and its speed on a large table.

    uv run python benchmarks/privacy_rows.py [FILE ...] [--errors] [--speed]

A file has a message or a tool's result on each line, under `# group` headings. «This» must not
reach the model, and ‹this› must. A row with no «mark» is harmless, and must not change at all.
The rows are model-written and model-labelled, and every detail in them is made up. The rules were
tuned on tuning.txt. If you read held_out.txt's misses, move its rows there and write new ones.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from mapae.privacy.vault import Policy, Vault

POLICY = Policy()
FOLDER = Path(__file__).with_suffix("")
SECRET, KEEP = re.compile("«(.*?)»", re.DOTALL), re.compile("‹(.*?)›")
PIECE = re.compile(r"\d{4,}|[가-힣]{2,}|[A-Za-z]{3,}")


def rows(path):
    group = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            group = line[2:]
        else:
            yield group, line


def judge(line):
    """Returns the masked row, what leaked and what was wrongly masked. A partial value leaks."""
    try:
        value = json.loads(re.sub("[«»‹›]", "", line))
    except ValueError:
        line = line.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r")
        value = re.sub("[«»‹›]", "", line)
    masked = Vault(POLICY, {}).mask(value)
    got = masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False)
    rest, others = POLICY.placeholder.sub("\0", got), SECRET.sub("\0", line)
    leaked = [
        secret
        for secret in SECRET.findall(line)
        if any(rest.count(part) > others.count(part) for part in (secret, *PIECE.findall(secret)))
    ]
    lost = [keep for keep in KEEP.findall(line) if keep not in rest]
    return got, leaked, lost if "«" in line or masked == value else [line]


def score(path, errors):
    counts = Counter()
    for group, line in rows(path):
        got, leaked, lost = judge(line)
        kind = "personal" if "«" in line else "harmless"
        counts.update({kind: 1, "leaks": bool(leaked), f"{kind} damaged": bool(lost)})
        if errors and (leaked or lost):
            print(f"  {group}: leaked {leaked}, lost {lost}\n    {got!r}")
    print(path.name)
    for label, part, whole in (
        ("rows with a leak", "leaks", "personal"),
        ("rows that lost a value to keep", "personal damaged", "personal"),
        ("harmless rows damaged", "harmless damaged", "harmless"),
    ):
        print(f"  {label:32}{counts[part]}/{counts[whole]} ({counts[part] / counts[whole]:.1%})")


def customers(size):
    """Returns rows that take this many bytes as CSV, each with four personal values."""
    draw, table = random.Random(1), [["고객명", "주민번호", "휴대폰", "계좌번호", "등급", "잔액"]]
    syllables = "민서지현수영준우진하은도윤예성재경태혜주"
    while size > 0:
        born = f"{draw.randrange(50, 99)}{draw.randint(1, 12):02}{draw.randint(1, 28):02}"
        row = [
            draw.choice("김이박최정강조윤장임") + "".join(draw.choices(syllables, k=2)),
            f"{born}-{draw.randrange(10**6, 3 * 10**6)}",
            f"010-{draw.randrange(10**4):04}-{draw.randrange(10**4):04}",
            str(draw.randrange(10**13, 10**14)),
            draw.choice(["일반", "우수", "VIP"]),
            str(draw.randrange(10**8)),
        ]
        table.append(row)
        size -= len(",".join(row).encode()) + 1
    return table


def speed():
    def seconds(value, repeats):
        times = []
        for _ in range(repeats):
            began = time.process_time()
            Vault(POLICY, {}).mask(value)
            times.append(time.process_time() - began)
        return min(times)

    for megabytes, repeats in ((1, 3), (10, 1)):
        table = customers(megabytes * 10**6)
        forms = {"CSV": "\n".join(map(",".join, table))}
        if megabytes == 1:
            records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
            share = 10**6 / len(json.dumps(records, ensure_ascii=False).encode())
            forms["JSON records"] = records[: int(len(records) * share)]
            forms["columns and rows"] = {"columns": table[0], "rows": table[1:]}
        for form, value in forms.items():
            print(f"{megabytes} MB of customers as {form}: {seconds(value, repeats):.2f} s")
    for value in (
        "환불 규정 알려줘",
        "김철수 고객님께 110-123-456789로 15000000원 보내줘",
        {"order_id": "O-1001", "status": "shipped", "amount": 39000, "phone": "010-1234-5678"},
    ):
        print(f"{value}: {seconds(value, 500) * 1e6:.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("*.txt")))
    parser.add_argument("--errors", action="store_true", help="list the rows that went wrong")
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    if given.speed:
        speed()
    else:
        for path in given.files:
            score(path, given.errors)


if __name__ == "__main__":
    main()
