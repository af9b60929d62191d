import asyncio
import os
import re
import shutil
import time
import unicodedata

import pytest
from support import results
from support.documents import RULES

from mapae.errors import ConfigError, NotFound
from mapae.knowledge import readers
from mapae.knowledge.search.bm25 import BM25Index
from mapae.testing import call
from mapae.users import User

KIM = User(id="kim", roles=("support",), tenant="seoul")


@pytest.fixture
def library(open_runtime, folder):
    async def open_library(script=(), **sections):
        return await open_runtime(script, **{"knowledge": str(folder)} | sections)

    return open_library


async def found(runtime, query, user=KIM):
    return [hit.article or hit.source for hit in (await runtime.knowledge.search(query, user)).hits]


async def indexed(runtime, **options):
    [changes] = (await runtime.knowledge.index(lambda *step: None, **options)).values()
    return changes


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("휴가", "휴가를 준다"),
        ("휴가", "연차휴가"),
        ("한도는?", "이체한도"),
        ("병가", "병가를 낸다"),
        ("이의", "이의를 제기한다"),
        ("돈을", "돈이 남는다"),
        ("refunded", "Refunds"),
        ("order", "getOrderStatus"),
        ("50000", "50,000원"),
        ("IT", "IT 부서"),
        (unicodedata.normalize("NFD", "휴가"), "휴가"),
    ],
)
def test_a_word_finds_its_other_forms(query, text):
    assert [n for n, _ in BM25Index.of(["다른 내용입니다", text]).search(query, 5)] == [1]


async def test_a_named_article_comes_first_from_the_named_document(library, folder):
    other = (
        "# 보안법\n## 제3조 (암호)\n암호를 쓴다.\n## 제9조 (준용)\n취업규칙 제3조, 취업규칙 제3조."
    )
    (folder / "security.md").write_text(other, "utf-8")
    runtime = await library()
    for query, section in [
        ("취업규칙 제3조", "제3조 (병가)"),
        ("「보안법」 제3조는?", "제3조 (암호)"),
        ("취업규칙 2조의2", "제2조의2 (반차)"),
        ("취업규칙 부칙 제1조", "제1조 (시행일)"),
        ("상법 제3조와 반차, 반차", "제2조의2 (반차)"),
    ]:
        assert (await runtime.knowledge.search(query, KIM)).hits[0].heading == section


async def test_nothing_found_gives_the_contents_and_a_query_is_never_syntax(library):
    runtime = await library()
    for query in ["우주선은 어떻게 발사하나요?", '" OR * NEAR(a-b) \\ [', "\0\ud800"]:
        nothing = await runtime.knowledge.search(query, KIM)
        assert (nothing.tier, nothing.hits) == ("contents", [])
        assert nothing.contents[0].startswith("취업규칙.txt: 제1장 총칙, 제2장 휴가")
    assert await found(runtime, '-진단서 NOT "진단서') == ["제3조"]


async def test_one_stray_word_in_a_long_text_is_no_find(library, folder):
    (folder / "board.md").write_text(f"위원을 추천한다. {list(range(100, 140))}", "utf-8")
    runtime = await library()
    assert await found(runtime, "오늘 점심 메뉴 추천해줘") == []
    assert (await found(runtime, "삭제"), (await found(runtime, "제4조"))[0]) == ([], "제4조")
    assert await found(runtime, "추천") == ["board.md"]


async def test_indexing_reads_only_what_changed_and_forgets_what_is_gone(library, folder):
    (folder / "a.md").write_text("주차는 무료다.", "utf-8")
    (folder / "broken.pdf").write_text("no")
    assert len((await indexed(await library())).read) == 3
    os.utime(folder / "a.md")
    (folder / "b.md").write_text("식당은 지하에 있다.", "utf-8")
    (folder / "취업규칙.txt").unlink()
    runtime = await library()
    changes = await indexed(runtime)
    assert ([document.source for document in changes.read], changes.removed) == (["b.md"], 1)
    assert await found(runtime, "휴가 주차") == ["a.md"]


async def test_a_search_never_sees_a_stale_index(library, folder):
    runtime, file = await library(), folder / "취업규칙.txt"
    assert await found(runtime, "진단서") == ["제3조"]
    before = file.stat()
    file.write_text(RULES.replace("진단서", "소견서"), "utf-8")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await found(runtime, "진단서"), await found(runtime, "소견서")) == ([], ["제3조"])
    shutil.rmtree(folder)
    with pytest.raises(ConfigError, match="cannot be opened"):
        await found(runtime, "소견서")


async def test_indexing_does_not_count_against_the_tools_timeout(library, monkeypatch):
    read = readers.load
    monkeypatch.setattr(readers, "load", lambda file: time.sleep(1.2) or read(file))
    script = [call("search_knowledge", query="병가"), "."]
    [result] = results(await (await library(script, limits={"tool_seconds": 1})).run("병가?"))
    assert result.result["passages"][0]["section"].endswith("제3조 (병가)")


async def test_nothing_is_on_disk_in_the_clear_and_the_saved_index_is_a_cache(library, tmp_path):
    await indexed(await library())
    for file in filter(os.path.isfile, (tmp_path / "data").rglob("*")):
        for word in ("진단", "취업"):
            forms = (word.encode(), word.encode("unicode-escape"))
            assert not any(form in file.read_bytes() for form in forms), file
    for file in (tmp_path / "data/index").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    runtime = await library()
    assert (await indexed(runtime)).read == []
    assert await found(runtime, "진단서") == ["제3조"]


async def test_pieces_that_another_process_deleted_are_read_again(library, folder, tmp_path):
    first = await library()
    await asyncio.gather(found(first, "병가"), found(await library(), "병가"))
    (tmp_path / "empty").mkdir()
    await indexed(await library(knowledge=str(tmp_path / "empty")))
    assert await found(first, "진단서") == ["제3조"]


async def test_roles_and_tenants_apply_also_to_a_folder_inside_another(library, folder, tmp_path):
    (folder / "hr").mkdir()
    (folder / "hr/pay.md").write_text("임원 휴가 수당", "utf-8")
    (tmp_path / "outside.md").write_text("임원 명단", "utf-8")
    (folder / "link.md").symlink_to(folder / "hr/pay.md")
    (folder / "out.md").symlink_to(tmp_path / "outside.md")
    hr = {"path": str(folder / "hr"), "roles": ["hr"], "tenants": ["seoul"]}
    runtime = await library(knowledge={"all": str(folder), "hr": hr})
    insider = User(id="a", roles=("hr",), tenant="seoul")
    assert await found(runtime, "임원", insider) == ["pay.md"]
    assert "임원 휴가" in await runtime.knowledge.text(insider, "hr", "pay.md")
    for user in (KIM, User(id="b", roles=("hr",), tenant="busan")):
        nothing = await runtime.knowledge.search("임원", user)
        assert not nothing.hits and "pay" not in str(nothing)
        with pytest.raises(NotFound):
            await runtime.knowledge.passage(user, "pay.md", "")


@pytest.fixture(params=["database", "qdrant"])
def hybrid(request, library, folder, embeddings, tmp_path):
    where = {"qdrant": {"path": str(tmp_path / "qdrant")}} if request.param == "qdrant" else {}
    knowledge = {"rules": {"path": str(folder), **where}}
    return lambda **options: library(knowledge=knowledge, models=embeddings.models(**options))


async def test_hybrid_finds_by_meaning_and_embeds_again_for_another_model(hybrid, folder):
    runtime = await hybrid()
    sick = await runtime.knowledge.search("sick", KIM)
    assert (sick.tier, sick.hits[0].article) == ("hybrid", "제3조")
    assert (await runtime.knowledge.search("rocket", KIM)).tier == "contents"
    assert (await indexed(await hybrid())).embedded == 0
    runtime = await hybrid(name="large")
    assert (await indexed(runtime)).embedded == 7
    assert (await indexed(runtime, rebuild=True)).embedded == 7
    (folder / "취업규칙.txt").write_text("제5조(병가) 없다.", "utf-8")
    assert await found(runtime, "sick") == ["제5조"]


async def test_a_search_that_a_change_overtakes_uses_no_vectors_of_the_new_files(
    library, embeddings, folder, monkeypatch
):
    runtime = await library(models=embeddings.models())
    await indexed(runtime)
    asked, embedding, over = (asyncio.Event() for _ in range(3))
    embedder = runtime.knowledge.similarity.embedder
    embed = embedder.embed

    async def in_step(texts, indexing=False):
        reached, awaited = (embedding, over) if indexing else (asked, embedding)
        reached.set()
        await awaited.wait()
        return await embed(texts)

    monkeypatch.setattr(embedder, "embed", in_step)
    search = asyncio.create_task(runtime.knowledge.search("병가", KIM))
    await asked.wait()
    (folder / "a.md").write_text("주차는 무료다.", "utf-8")
    indexing = asyncio.create_task(indexed(runtime))
    overtaken = await search
    over.set()
    await indexing
    assert overtaken.hits[0].article == "제3조"
    assert overtaken.faults == ["documents is being embedded."]
    assert (await runtime.knowledge.search("sick", KIM)).tier == "hybrid"


async def test_search_goes_by_keywords_while_embedding_fails(library, embeddings, folder):
    runtime = await library(models=embeddings.models(reranker=True))
    best = await runtime.knowledge.search("휴가", KIM)
    assert (best.tier, best.reranked, best.hits[0].article) == ("hybrid", True, "제2조의2")
    embeddings.down = True
    (folder / "new.md").write_text("주차는 무료다.", "utf-8")
    for query in ("휴가", "주차"):
        plain = await runtime.knowledge.search(query, KIM)
        assert (plain.tier, plain.reranked) == ("keywords", False) and plain.hits
        assert "models.embedding" in plain.faults[0] and "503" in plain.faults[0]


async def test_a_piece_too_long_for_the_embedding_model_is_cut(library, embeddings):
    embeddings.longest = 110
    runtime = await library(models=embeddings.models())
    assert (await runtime.knowledge.search("vacation", KIM)).hits[0].article == "제2조"


async def test_personal_data_is_neither_indexed_nor_sent(library, embeddings, folder):
    (folder / "desk.md").write_text("휴가 문의는 010-2345-6789 또는 kim@corp.example", "utf-8")
    runtime = await library(models=embeddings.models(reranker=True))
    hits = (await runtime.knowledge.search("휴가 문의 010-9876-5432", KIM)).hits
    seen = str([hits, embeddings.texts])
    assert "문의는 [PHONE]" in seen and not any(part in seen for part in ("2345", "9876", "kim@"))
    assert await found(runtime, "6789") == []


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("취업규칙 제3조에 따라 진단서를 내면 60일까지 쉽니다.", ["제3조 (병가)"]),
        ("1년 근속하면 휴가는 15일입니다.", ["제2조 (연차휴가)"]),
        ("제3조와 제99조를 보세요.", ["제3조 (병가)", "!제99조"]),
        ("근로기준법 제3조입니다.", ["!근로기준법 제3조"]),
        ("부칙 제1조입니다.", ["!부칙 제1조"]),
        ("매출이 5조 원인지는 모릅니다.", []),
    ],
)
async def test_citations_come_only_from_what_the_run_retrieved(library, answer, expected):
    answers = [answer] * 2  # a figure that nothing gave goes back once
    runtime = await library([call("search_knowledge", query="연차휴가 병가 진단서"), *answers])
    cited = (await runtime.run("쉬고 싶어요")).ending.citations
    assert ["!" * (not c.seen) + c.section.rpartition(" > ")[2] for c in cited] == expected
    for citation in filter(lambda citation: citation.seen, cited):
        [piece] = await runtime.knowledge.passage(KIM, citation.source, citation.section)
        assert citation.quote and citation.quote in piece.text


async def test_an_earlier_runs_search_supports_no_citation(library):
    runtime = await library([call("search_knowledge", query="병가"), "제3조", "제3조"])
    first = await runtime.run("병가?")
    second = await runtime.run("정말?", conversation=first.conversation)
    assert [c.seen for run in (first, second) for c in run.ending.citations] == [True, False]


async def test_a_missing_folder_stops_start_up(library):
    with pytest.raises(ConfigError, match=r"knowledge\.rules\.path: there is no folder"):
        await library(knowledge={"rules": "nowhere"})


DESK = "# 분실 신고\n\n분실 신고는 02-2073-7114로 한다. 야간 당직은 010-2345-6789이다.\n"


def quoting(request):
    if request.messages[-1].role != "tool":
        return call("search_knowledge", query="분실 신고")
    return " 또는 ".join(re.findall(r"\[PHONE_\w+\]", request.messages[-1].content))


@pytest.mark.parametrize(("roles", "office"), [([], "02-2073-7114"), (["support"], "02-****-7114")])
async def test_a_documents_values_reach_its_reader_and_not_the_model(
    library, folder, roles, office
):
    (folder / "desk.md").write_text(DESK, "utf-8")
    rules = {"path": str(folder)} | ({"roles": roles} if roles else {})
    runtime = await library(quoting, knowledge={"rules": rules})
    events = [event async for event in runtime.follow((await runtime.start("분실 신고는?")).run)]
    streamed = "".join(event.text for event in events if event.type == "delta")
    assert events[-1].content == streamed == f"{office} 또는 010-****-6789"
    [cited] = await runtime.knowledge.passage(KIM, "desk.md", "")
    assert cited.filled() in DESK
    outside = await runtime.wait((await runtime.call("search_knowledge", {"query": "분실"})).run)
    assert "2073" not in str([runtime.model.requests, outside.events])


@pytest.mark.parametrize(
    "name",
    [
        "민원_김서연_850315-2234567_010-4821-7735.md",
        "민원-김서연-010-4821-7735.md",
        "850315-2234567/김서연.md",
    ],
)
async def test_a_file_name_gives_no_personal_data_away(library, folder, name):
    for each in (name, name.replace("7735", "7736").replace("567", "568")):
        (folder / each).parent.mkdir(exist_ok=True)
        (folder / each).write_text("김서연 고객님의 중도상환 수수료 환급 민원이다.", "utf-8")
    runtime = await library()
    hits = (await runtime.knowledge.search("중도상환", KIM)).hits
    listed = await runtime.knowledge.documents(KIM)
    texts = [await runtime.knowledge.text(KIM, hit.collection, hit.source) for hit in hits]
    assert len({hit.source for hit in hits}) == 2
    assert not re.search("김서연|850315|4821", str([hits, listed, texts]))


async def test_documents_are_read_again_under_new_masking_rules(library, monkeypatch):
    await indexed(await library())
    assert not (await indexed(await library())).read
    monkeypatch.setattr("mapae.knowledge.indexing.collection.masking_rules", lambda: "newer")
    changes = await indexed(await library())
    assert (len(changes.read), changes.removed) == (1, 0)


async def test_an_edit_indexes_only_that_file_and_ranks_as_a_full_rebuild(library, folder):
    for n in range(30):
        (folder / f"{n:02}.txt").write_text(f"제1조(출장) 출장비는 {'여비 ' * n}규정을 따른다.")

    async def found(knowledge):
        results = await knowledge.search("출장비 여비 숙박 제1조", User(id="kim"), 40)
        return [(hit.source, hit.text) for hit in results.hits]

    knowledge = (await library()).knowledge
    await found(knowledge)
    (folder / "07.txt").write_text("제1조(숙박) 숙박 여비는 실비로 한다.")
    (folder / "08.txt").unlink()
    work = []
    await knowledge.index(lambda activity, done, total: work.append(total))
    updated = await found(knowledge)
    assert set(work) == {1} and updated[0][0] == "07.txt" and "08.txt" not in dict(updated)
    assert await found((await library()).knowledge) == updated
    await knowledge.index(lambda *progress: None, rebuild=True)
    assert await found(knowledge) == updated
