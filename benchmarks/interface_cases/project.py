"""Writes a project from a seed: its config, documents, database, sheet and a used journal."""

import shutil
import sqlite3
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import xlsxwriter

from interface_cases import model
from mapae import Runtime, User
from mapae.config.loader import load
from mapae.journal.journal import Journal
from mapae.knowledge.memory.store import StoredEntry, UserMemory, update_memory
from mapae.testing import ScriptedModel

SIZES = {
    "characters": 300,
    "calls": 1,
    "runs": 200,
    "turns": 10,
    "files": 20,
    "memories": 50,
    "sub-agents": 2,
    "rows": 5000,
    "changes": 10,
    "kB": 100,
}
"""The usual size of each input."""
REAL_RUNS = 30
LIMIT, LOWER_LIMIT = 1_900_000, 1_500_000
"""The amount above which a manager signs, in the config and in the one that is replayed."""
SYLLABLES = "가나다라마바사아자차카타파하거너더러머버서어저고노도로모보소오조구누두루무부수우주"
CONFIG = """
models: {default: {url: "MODEL_URL", name: scripted}}
users:
  kim: {roles: [clerk], manager: lee}
  han: {roles: [clerk], manager: lee}
  lee: {}
  park: {roles: [head]}
  seo: {roles: [auditor]}
server: {requests_per_minute: 1000000}
limits: {steps: 100}
knowledge: ./rules
sources:
  core: {python: desk.py}
  dw: {sql: "sqlite:///dw.db", tables: {charges: {}}}
agents:
  default: {tools: [get_order, transfer, read_notes, list_fees, refund, query_dw, search_knowledge]}
  personal: {tools: [remember, recall, forget]}
  team: {pattern: "desk.py:one_agent_each", tools: [get_order]}
tools:
  refund: {cap: {sum: args.amount, max: 1000000000000}, approval: {line: [{manager: 1}]}}
  transfer:
    roles: [clerk]
    precheck: {tool: get_account, args: {account: args.account}}
    require: [{rule: "found.state == 'open'"}, {rule: args.amount <= found.balance}]
    cap:
      - {sum: args.amount, max: 1000000000000, per: user, within: day}
      - {max: 100000, per: args.account, within: 1d}
    approval:
      line:
        - {manager: 1, when: args.amount > LIMIT}
        - {roles: [head], when: args.amount > 990000000}
"""


@dataclass
class Project:
    """A project's folder, and the right answers about it."""

    folder: Path
    scale: int
    codes: dict[str, dict[str, str]] = field(default_factory=dict)
    """For `files`, `memories` and `turns`: the code that is written after each word."""
    totals: dict[str, int] = field(default_factory=dict)
    newest_run: str = ""
    waiting: list[str] = field(default_factory=list)
    amounts: list[int] = field(default_factory=list)
    """Of the transfers in the journal, oldest first."""

    def size(self, unit: str) -> int:
        return SIZES[unit] * self.scale

    def new_codes(self, random: Random, unit: str, each: int = 1) -> dict[str, str]:
        numbers = random.sample(range(10**5, 10**6), self.size(unit) * each)
        self.codes[unit] = {word(random, 5): f"K-{number}" for number in numbers}
        return self.codes[unit]


def word(random: Random, length: int = 3) -> str:
    return "".join(random.choices(SYLLABLES, k=length))


def sentences(random: Random, length: int) -> str:
    nouns = ("계약", "한도", "수수료", "해지", "약관", "만기", "이자", "심사", "서류", "통지")
    text = ""
    while len(text) < length:
        text += f"{' '.join(random.sample(nouns, 4))} 내용을 확인합니다. "
    return text.strip()


def name(random: Random) -> str:
    return (
        random.choice("김이박최정강")
        + random.choice("민서지현수영")
        + random.choice("준연호아진희")
    )


def account(random: Random) -> str:
    return f"110-{random.randint(100, 999)}-{random.randint(10**5, 10**6 - 1)}"


async def write_project(folder: Path, url: str, seed: int, scale: int) -> Project:
    project, random = Project(folder, scale), Random(seed)
    (folder / "rules").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("desk.py"), folder)
    for file, limit in (("mapae.yaml", LIMIT), ("new.yaml", LOWER_LIMIT)):
        (folder / file).write_text(CONFIG.replace("MODEL_URL", url).replace("LIMIT", str(limit)))
    for write in (_write_rules, _write_notes, _write_tables):
        write(project, random)
    models = {"default": ScriptedModel(model.reply)}
    async with Runtime.open(folder / "mapae.yaml", models=models) as runtime:
        await runtime.knowledge.refresh(User(id="kim"))
        await _remember(project, random, runtime)
        for topic, code in project.new_codes(random, "turns").items():
            await runtime.run(turn(topic, code), user="han", conversation="long")
        await _make_transfers(project, random, runtime)
    return project


async def _remember(project: Project, random: Random, runtime: Runtime) -> None:
    """Store all entries in one write, as copies of a real one."""
    user, codes = User(id="han"), project.new_codes(random, "memories")
    first = await runtime.memory.remember(user, "language", "Korean")

    def add(memory: UserMemory) -> None:
        for topic, code in codes.items():
            text = {"topic": topic, "value": f"{code} {sentences(random, 80)}"}
            memory.slots[topic] = StoredEntry(entry=first.model_copy(update=text))

    await update_memory(runtime._journal, user, add)


def turn(topic: str, code: str) -> str:
    return f"Repeat {topic} {code} {sentences(Random(code), 100)}"


def _write_rules(project: Project, random: Random) -> None:
    entries = list(project.new_codes(random, "files", each=10).items())
    for start in range(0, len(entries), 10):
        articles = (
            f"제{number}조({topic}) 서식 {code}에 따른다. {sentences(random, 300)}"
            for number, (topic, code) in enumerate(entries[start : start + 10], 1)
        )
        (project.folder / f"rules/{start}.md").write_text("\n\n".join(articles), "utf-8")


def _write_notes(project: Project, random: Random) -> None:
    with (project.folder / "notes.txt").open("wb") as file:
        while file.tell() < project.size("kB") * 1000:
            phone = f"010-{random.randint(2000, 9999)}-{random.randint(1000, 9999)}"
            file.write(
                f"{name(random)} 고객님, 연락처 {phone}. {sentences(random, 100)}\n".encode()
            )


def _write_tables(project: Project, random: Random) -> None:
    rows = [
        (n, random.choice(("강남", "종로")), name(random), account(random), random.randrange(10**6))
        for n in range(project.size("rows"))
    ]
    project.totals["all"] = sum(row[-1] for row in rows)
    project.totals["first"] = rows[0][-1]
    with xlsxwriter.Workbook(project.folder / "fees.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("거래번호", "지점", "고객명", "계좌번호", "수수료"), *rows]):
            sheet.write_row(number, 0, row)
    with closing(sqlite3.connect(project.folder / "dw.db")) as database, database:
        columns = "id integer, branch text, customer_name text, account_no text, amount integer"
        database.execute(f"create table charges ({columns})")
        database.executemany("insert into charges values (?, ?, ?, ?, ?)", rows)


async def _make_transfers(project: Project, random: Random, runtime: Runtime) -> None:
    """A third of them wait for a manager. The first and the last are real, and the rest copies."""

    async def transfer(number: int) -> tuple[str, int]:
        amount = random.randint(LIMIT + 1, 2 * LIMIT) if number % 3 == 0 else 0
        amount = amount or random.randint(LIMIT // 2, LIMIT)
        outcome = await runtime.run(f"Transfer {account(random)} {amount}", user="kim")
        project.waiting += [wait.call for wait in outcome.waiting]
        project.amounts.append(amount)
        project.newest_run = outcome.run
        return outcome.run, amount

    first = [await transfer(number) for number in range(REAL_RUNS - 3)]
    async with aclosing(await Journal.open(load(project.folder / "mapae.yaml"))) as journal:
        originals = [(await journal.load(run), amount) for run, amount in first]
        for number in range(project.size("runs") - REAL_RUNS):
            original, amount = originals[number % len(originals)]
            project.waiting += await _copy_run(journal, original)
            project.amounts.append(amount)
    for number in range(3):
        await transfer(number)


async def _copy_run(journal: Journal, original) -> list[str]:
    """Copy a run's events under new ids and the present time. Return the calls that wait."""
    log = await journal.new_run(User(id="kim"), None)
    log.pii_values.update(original.pii_values)
    events = []
    for event in original.state.events:
        text = event.model_dump_json(exclude={"at"}).replace(original.id, log.id)
        text = text.replace(original.conversation, log.conversation)
        events.append(type(event).model_validate_json(text))
    # An event is indexed against the state before it: a call needs its run, and a result its call.
    cut = next((at for at, event in enumerate(events) if event.type == "tool_result"), 1)
    for part in (events[:1], events[1:cut], events[cut:]):
        await log.append_if_current(lambda part=part: part, as_owner=False)
    return [wait.call for wait in log.state.waiting]
