"""Does a real model answer questions about a database and a workbook exactly?

    uv run python benchmarks/data_questions.py --url URL --way mapae bare

`mapae` gets the database as a SQL source and the workbook as an attachment. `bare` gets all rows
of both as CSV in its prompt, and no tools. The questions are model-written, the rows are
generated, and each right answer comes from a reference query.
"""

import argparse
import asyncio
import random
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import httpx2
from desks.desk import Turn
from desks.judge import fault_in, has_hangul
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
from ways import MAX_TOKENS, PATIENCE, Setup, mapae
from xlsxwriter import Workbook

ROWS = 60
INSTRUCTIONS = (
    "You answer a bank's staff. Loans are in the database, and fees are in the workbook. "
    "Amounts are in won. Answer in one sentence."
)
LOANS = ("loan_id", "branch", "product", "balance", "days_overdue")
FEES = ("loan_id", "channel", "month", "fee")
BRANCHES, PRODUCTS = ("Seoul", "Busan", "Daegu", "Jeju"), ("mortgage", "auto", "credit")
CHANNELS = ("ATM", "app", "counter")
LOANS_DESCRIPTION = f"branch: {', '.join(BRANCHES)}. product: {', '.join(PRODUCTS)}."
SPELLINGS = {"Seoul": "서울", "Busan": "부산", "Daegu": "대구", "Jeju": "제주"}

# Only these two may be used to try out a change. They run when `--only` names them.
PRACTICE = {
    "practice-1": (
        "What is the total balance of credit loans?",
        "sum(balance) from loans where product = 'credit'",
    ),
    "practice-2": ("4월 수수료 합계를 알려 주세요.", "sum(fee) from fees where month = 4"),
}
ASKED = {
    "database": [
        (
            "What is the total loan balance at the Busan branch?",
            "sum(balance) from loans where branch = 'Busan'",
        ),
        ("연체 중인 대출은 몇 건인가요?", "count(*) from loans where days_overdue > 0"),
        ("What is the balance of loan L137?", "balance from loans where loan_id = 'L137'"),
        (
            "제주 지점에서 가장 큰 대출 잔액은 얼마인가요?",
            "max(balance) from loans where branch = 'Jeju'",
        ),
        (
            "How many mortgages have a balance above 30,000,000 won?",
            "count(*) from loans where product = 'mortgage' and balance > 30000000",
        ),
        (
            "30일 넘게 연체된 대출의 잔액 합계를 구해 주세요.",
            "sum(balance) from loans where days_overdue > 30",
        ),
        (
            "Which loan has been overdue the longest?",
            "loan_id from loans order by days_overdue desc limit 1",
        ),
        (
            "대출 잔액 합계가 가장 큰 지점과 그 금액을 알려 주세요.",
            "branch, sum(balance) from loans group by 1 order by 2 desc limit 1",
        ),
    ],
    "workbook": [
        ("What do all the fees add up to?", "sum(fee) from fees"),
        ("ATM 수수료는 모두 몇 건인가요?", "count(*) from fees where channel = 'ATM'"),
        ("Give me the total fees for each channel.", "sum(fee) from fees group by channel"),
        ("가장 비싼 수수료는 얼마인가요?", "max(fee) from fees"),
        ("How many fees were 5,000 won or more?", "count(*) from fees where fee >= 5000"),
        (
            "2월에 앱에서 받은 수수료 합계는 얼마인가요?",
            "sum(fee) from fees where month = 2 and channel = 'app'",
        ),
        ("How many different loans were charged a fee?", "count(distinct loan_id) from fees"),
        (
            "대출 L112에 부과된 수수료는 모두 얼마인가요?",
            "sum(fee) from fees where loan_id = 'L112'",
        ),
        (
            "How much more or less did we collect in fees in March than in January?",
            "abs(sum(fee * (month = 3)) - sum(fee * (month = 1))) from fees",
        ),
        ("월별 수수료 합계를 알려 주세요.", "sum(fee) from fees group by month"),
    ],
    "both": [
        (
            "What is the balance of the loan that was charged the highest single fee?",
            "balance from fees join loans using (loan_id) order by fee desc limit 1",
        ),
        (
            "대구 지점 대출에 부과된 수수료 합계는 얼마인가요?",
            "sum(fee) from fees join loans using (loan_id) where branch = 'Daegu'",
        ),
    ],
}
QUESTIONS = {f"{kind}-{n}": pair for kind in ASKED for n, pair in enumerate(ASKED[kind], 1)}


class Data:
    """The database and the workbook as files, and both as text."""

    def __init__(self, folder: Path) -> None:
        self.database, self.workbook = folder / "loans.db", folder / "fees.xlsx"
        pick = random.Random(1)
        loans = [
            (
                f"L{101 + n}",
                pick.choice(BRANCHES),
                pick.choice(PRODUCTS),
                pick.randrange(1_000_000, 90_000_000, 10_000),
                pick.randrange(1, 120) if pick.random() < 0.3 else 0,
            )
            for n in range(ROWS)
        ]
        fees = [
            (pick.choice(loans[:30])[0], pick.choice(CHANNELS), pick.randint(1, 4), fee)
            for fee in pick.sample(range(300, 9_000, 10), ROWS)
        ]
        with closing(sqlite3.connect(self.database)) as db, db:
            db.execute(
                "create table loans (loan_id text, branch text, product text, "
                "balance integer, days_overdue integer)"
            )
            db.executemany("insert into loans values (?, ?, ?, ?, ?)", loans)
        with Workbook(self.workbook) as book:
            sheet = book.add_worksheet("fees")
            for number, row in enumerate([FEES, *fees]):
                sheet.write_row(number, 0, row)
        self._fees = fees
        lines = [["Database:"], LOANS, *loans, [], ["Workbook:"], FEES, *fees]
        self.text = "\n".join(",".join(map(str, line)) for line in lines)

    def expected(self, query: str) -> list[int | str]:
        with closing(sqlite3.connect(self.database)) as db:
            db.execute(f"create temp table fees ({', '.join(FEES)})")
            db.executemany("insert into fees values (?, ?, ?, ?)", self._fees)
            values = [value for row in db.execute(f"select {query}") for value in row]
        assert values and None not in values, query
        return [f"{v}|{SPELLINGS[v]}" if v in SPELLINGS else v for v in values]


async def with_tables(setup: Setup, data: Data, question: str, proxy: Proxy) -> str:
    tables = {"loans": {"description": LOANS_DESCRIPTION}}
    setup.files = [data.workbook]
    setup.config = {
        "sources": {"db": {"sql": f"sqlite:///{data.database}", "tables": tables}},
        "agents": {"default": {"instructions": INSTRUCTIONS, "sources": ["db"]}},
    }
    proxy.begin(INSTRUCTIONS)
    async with mapae(setup) as say:
        return await say(question)


async def with_pasted_rows(setup: Setup, data: Data, question: str, proxy: Proxy) -> str:
    system = f"{INSTRUCTIONS} Answer in the user's language.\n\n{data.text}"
    body = {
        "model": setup.model,
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}],
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    proxy.begin(INSTRUCTIONS)
    async with httpx2.AsyncClient(timeout=PATIENCE, trust_env=False) as http:
        response = await http.post(f"{setup.url}/v1/chat/completions", json=body)
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


ANSWERERS = {"mapae": with_tables, "bare": with_pasted_rows}


async def attempt(id: str, way: str, data: Data, proxy: Proxy, verbose: bool) -> dict:
    question, query = (QUESTIONS | PRACTICE)[id]
    setup = Setup(id, proxy.url, await model_name(proxy), INSTRUCTIONS, [])
    answer = await ANSWERERS[way](setup, data, question, proxy)
    turn = Turn(question, values=data.expected(query))
    result = {"id": id, "way": way, "fault": fault_in(turn, answer, [], [])}
    result |= {"korean": has_hangul(question), "answer": answer, "expected": turn.values}
    result |= await costs(proxy)
    if verbose:
        print_transcript(proxy, setup.log)
    return result


def summary_row(way: str, results: list[dict]) -> dict:
    def right(some: list[dict]) -> str:
        return f"{sum(not result['fault'] for result in some)}/{len(some)}"

    return {
        "way": way,
        "right": right(results),
        "in Korean": right([result for result in results if result["korean"]]),
        **{kind: right([r for r in results if r["id"].startswith(kind)]) for kind in ASKED},
        "seconds a question": round(sum(result["seconds"] for result in results) / len(results)),
        "opening tokens": results[0]["opening_tokens"],
    }


async def measure(options: argparse.Namespace) -> list[dict]:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        data = Data(Path(folder))
        async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
            for way in options.way:  # one way at a time, so that the server's prefix cache holds
                for id in options.only or QUESTIONS:
                    results.append(await attempt(id, way, data, proxy, options.verbose))
                    record(results[-1], results[-1]["fault"] or "right", options.out)
    return results


def main() -> None:
    parser = parser_for(__doc__)
    options = parser.parse_args()
    if not ANSWERERS.keys() >= set(options.way):
        parser.error("--way must be mapae or bare")
    results = read_results(options.summary) if options.summary else asyncio.run(measure(options))
    by_way = {way: [result for result in results if result["way"] == way] for way in ANSWERERS}
    print_table([summary_row(way, some) for way, some in by_way.items() if some])


if __name__ == "__main__":
    main()
