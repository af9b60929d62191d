import asyncio
import json
import re
import weakref
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from support import approve, results, statuses

from mapae import tool
from mapae.audit.backup import restore
from mapae.errors import NotFound, UsageError
from mapae.journal.event_values import Note
from mapae.knowledge.memory.conversation_erasure import forget_conversation
from mapae.knowledge.memory.forgetting import forgotten_words
from mapae.knowledge.memory.store import LARGE_MEMORIES, ForgottenValue, read_memory
from mapae.privacy.vault import Policy, Vault
from mapae.testing import call
from mapae.users import User
from mapae.values import Placeholders

KIM = User(id="kim", tenant="seoul")
AGENTS = {"default": {"tools": ["remember", "recall", "forget"]}, "plain": {}}


def remember(topic, value, kind="preference"):
    return call("remember", topic=topic, value=value, kind=kind)


def last_prompt(runtime):
    return str(
        [(message.content, message.calls) for message in runtime.model.requests[-1].messages]
    )


async def values(runtime, user=KIM):
    return [entry.value for entry in await runtime.memory.entries(user)]


async def test_a_relevant_entry_reaches_the_model_dated_and_below_current_facts(open_runtime):
    runtime = await open_runtime(["."] * 3, agents=AGENTS)
    with time_machine.travel(then := datetime.now(UTC) - timedelta(370), tick=False):
        await runtime.memory.remember(KIM, "refunds", "within 30 days")
    await runtime.memory.remember(KIM, "coffee", "black", "preference")
    await runtime.run("Can I get a refund?")
    note, request = runtime.model.requests[-1].messages[-2:]
    assert note.content.startswith("[Memory]") and "says otherwise, follow that" in note.content
    assert note.content.endswith(f"\n- {then.astimezone():%Y-%m-%d}, fact: refunds: within 30 days")
    assert "coffee" not in note.content and request.content == "Can I get a refund?"
    for options in ({"agent": "plain"}, {"user": "han"}):
        await runtime.run("Can I get a refund?", **options)
        assert "30 days" not in last_prompt(runtime)


async def test_memory_belongs_to_one_user_in_one_tenant(open_runtime):
    theirs = call("remember", topic="a", value="b", kind="fact", user="han")
    runtime = await open_runtime([theirs, remember("지점", "서울"), "."], agents=AGENTS)
    outcome = await runtime.run("기억해")
    assert statuses(outcome) == ["invalid", "ok"]
    [entry] = await runtime.memory.entries(KIM)
    assert (entry.kind, entry.source) == ("preference", outcome.run)
    for other in (User(id="han", tenant="seoul"), User(id="kim", tenant="busan")):
        assert await values(runtime, other) == []
        with pytest.raises(NotFound):
            await runtime.memory.forget(other, "지점")
    await forget_conversation(runtime._journal, KIM, outcome.conversation)
    assert await values(runtime) == []


async def test_a_new_value_replaces_the_old_also_under_simultaneous_writes(open_runtime):
    script = [
        step for city in ("서울", "부산", "서울") for step in (remember("선호 지점", city), ".")
    ]
    one, two = await open_runtime(script, agents=AGENTS), await open_runtime([])
    for _ in range(3):
        assert statuses(await one.run("기억해")) == ["ok"]
    assert await values(one) == ["서울"]
    await asyncio.gather(
        *(r.memory.remember(KIM, t, t) for r in (one, two) for t in ("선호지점", "A", "a", "B"))
    )
    assert sorted(value.lower() for value in await values(one)) == ["a", "b", "선호지점"]


async def test_a_guess_expires_unless_the_user_corrects_it(open_runtime):
    memory = (await open_runtime([])).memory
    for topic in ("team", "floor"):
        await memory.remember(KIM, topic, "3", "guess")
    await memory.correct(KIM, "Floor", "4")
    with time_machine.travel(datetime.now(UTC) + timedelta(31)):
        assert [(e.value, e.kind) for e in await memory.entries(KIM)] == [("4", "fact")]
        assert await memory.recall(KIM, "team") == []
    for topic, value in [(" ", "x"), ("x", ""), ("x", "x" * 2001)]:
        with pytest.raises(UsageError):
            await memory.remember(KIM, topic, value)


async def test_outside_text_cannot_write_a_memory_unconfirmed(open_runtime, folder):
    script = [call("search_knowledge", query="휴가"), remember("휴가", "99일"), "."]
    agents = {"default": {"tools": ["search_knowledge", "remember"]}}
    runtime = await open_runtime(script, agents=agents, knowledge=str(folder))
    outcome = await runtime.run("휴가?")
    assert outcome.status == "waiting" and await values(runtime) == []
    await approve(runtime, outcome, "kim")
    assert await values(runtime) == ["99일"]


async def test_real_values_are_kept_encrypted_and_masked_afresh(open_runtime, embeddings, tmp_path):
    def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "."
        return (
            remember("연락처", last.content)
            if "PHONE" in last.content
            else call("recall", query="연락처")
        )

    runtime = await open_runtime(script, agents=AGENTS, models=embeddings.models())
    await runtime.run("010-2345-6789")
    assert await values(runtime) == ["010-2345-6789"]
    assert statuses(await runtime.run("내 연락처는?")) == ["ok"]
    assert last_prompt(runtime).count("연락처: [PHONE_") == 2
    assert "2345" not in last_prompt(runtime) + str(embeddings.texts)
    assert not any(b"010-2345" in file.read_bytes() for file in tmp_path.glob("data/mapae.db*"))


async def test_recall_is_by_meaning_with_embeddings_and_by_keywords_without(
    open_runtime, embeddings
):
    memory = (await open_runtime([], models=embeddings.models())).memory
    await memory.remember(KIM, "선호 지점", "서울")
    await memory.remember(KIM, "커피", "블랙")
    assert [entry.value for entry in await memory.recall(KIM, "my branch")] == ["서울"]
    embeddings.down = True
    assert await memory.recall(KIM, "my branch") == []
    assert [entry.value for entry in await memory.recall(KIM, "지점은?")] == ["서울"]


async def test_a_forgotten_value_leaves_earlier_turns_notes_and_calls(open_runtime):
    def script(request):
        last = request.messages[-1]
        if last.role == "user" and "기억" in last.content:
            return remember("메모", f"땅콩 알레르기 있음, {last.content.split()[-2]}")
        if last.content == "메모 지워":
            return call("forget", topic="메모")
        return "땅콩을 빼겠습니다." if len(request.messages) < 8 else "네."

    runtime = await open_runtime(script, agents=AGENTS)
    for message in ("나는 땅콩에 알레르기가 있어. 010-2345-6789 기억해", "내 메모는?", "메모 지워"):
        outcome = await runtime.run(message, conversation="c")
    assert results(outcome)[0].result == "Forgotten."
    assert "땅콩" in last_prompt(runtime) and "PHONE" in last_prompt(runtime)
    history = Note(source="client history", text="user: 땅콩이요, 01023456789 또는 010-2345-6789")
    await runtime.run("주문할게", conversation="c", agent="plain", notes=[history])
    assert not any(word in last_prompt(runtime) for word in ("땅콩", "알레르기", "PHONE", "2345"))
    assert "나는 [forgotten]에" in last_prompt(runtime)
    await runtime.run("땅콩 쿠키 주세요", conversation="c")
    await runtime.run("두 개요", conversation="c")
    assert last_prompt(runtime).count("땅콩") == 1


async def test_forgetting_a_yes_forgets_what_it_was_said_of(open_runtime):
    runtime = await open_runtime(["Noted: Diabetes.", "."])
    await runtime.run("I have diabetes.", conversation="c")
    await runtime.memory.remember(KIM, "diabetes", "yes")
    await runtime.memory.forget(KIM, "diabetes")
    await runtime.run("Hello", conversation="c")
    assert "diabetes" not in last_prompt(runtime).lower()


async def test_what_only_a_field_gave_away_stays_masked(open_runtime, folder, embeddings):
    @tool(risk="read", trusted=True, fields={"grade": "mask"})
    def customer() -> dict:
        """Look up."""
        return {"cust_nm": "허준", "acct_no": "1401234567", "grade": "신용불량"}

    def script(request):
        last = request.messages[-1]
        if last.tool == "customer":
            masked = " ".join(json.loads(last.content).values())
            return remember("단골", masked)
        if last.tool == "remember":
            return call("search_knowledge", query=request.messages[-2].calls[0].arguments["value"])
        asked = {"조회": call("customer"), "?": call("recall", query="단골")}
        return asked.get(last.content, ".")

    runtime = await open_runtime(
        script,
        customer,
        agents={"default": {"tools": ["customer", "remember", "recall", "search_knowledge"]}},
        knowledge={"rules": {"path": str(folder)}},
        models=embeddings.models(),
    )
    first = await runtime.run("조회")
    assert statuses(first) == ["ok"] * 3
    await runtime.run("허준 단골 맞지", conversation=first.conversation)
    for message in ("내 단골", "?"):
        await runtime.run(message)
        assert "단골: [NAME_" in last_prompt(runtime)
    assert await values(runtime) == ["허준 1401234567 신용불량"]
    assert "단골: [NAME] [ACCOUNT] [HIDDEN]" in embeddings.texts
    others = [
        runtime.model.requests,
        embeddings.texts,
        await runtime.memory.entries(KIM, real=False),
    ]
    assert not re.search("허준|1401234567|신용불량", repr(others))


def remembering(request):
    last = request.messages[-1]
    if last.role == "user" and last.content.startswith("기억해"):
        return remember("메모", last.content.removeprefix("기억해 "))
    if last.content == "찾아":
        return call("recall", query="메모")
    return "땅콩을 빼겠습니다." if "[Memory]" in request.messages[-2].content else "네."


@pytest.mark.parametrize("asked", ["내 메모는?", "찾아"])
@pytest.mark.parametrize("forgotten_first", [False, True])
async def test_a_deleted_conversations_memory_leaves_those_that_recalled_it(
    open_runtime, asked, forgotten_first
):
    runtime = await open_runtime(remembering, agents=AGENTS)
    await runtime.run("기억해 땅콩 알레르기 010-2345-6789", conversation="made")
    await runtime.run(asked, conversation="recalled")
    assert "땅콩 알레르기 [PHONE" in last_prompt(runtime)
    await runtime.run("땅콩 쿠키 주세요", conversation="other", agent="plain")
    if forgotten_first:
        await runtime.memory.forget(KIM, "메모")

    erased = await runtime.audit.delete_conversation("made", by=KIM)
    assert erased.copies_in == ["recalled"]
    await runtime.run("고마워", conversation="recalled")
    assert "메모: [forgotten]" in last_prompt(runtime)
    assert not re.search("땅콩|알레르기|PHONE", last_prompt(runtime))
    await runtime.run("두 개요", conversation="other")
    assert "땅콩 쿠키" in last_prompt(runtime)
    assert (await runtime.audit.verify()).fault == ""


async def test_a_backup_does_not_bring_a_deleted_conversations_memory_back(open_runtime, tmp_path):
    runtime = await open_runtime(remembering, agents=AGENTS)
    await runtime.run("기억해 땅콩", conversation="made")
    await runtime.run("찾아", conversation="recalled")
    await runtime.audit.backup(tmp_path / "backup", by=KIM)
    await runtime.audit.delete_conversation("made", by=KIM)
    await restore(runtime.config, tmp_path / "backup", KIM, replace=True)
    runtime = await open_runtime(remembering, agents=AGENTS)
    assert await values(runtime) == []
    await runtime.run("고마워", conversation="recalled")
    assert "메모: [forgotten]" in last_prompt(runtime) and "땅콩" not in last_prompt(runtime)
    assert (await runtime.audit.verify()).fault == ""


async def test_a_withdrawn_value_goes_with_the_conversation_that_holds_it(
    open_runtime,
):
    runtime = await open_runtime(remembering, agents=AGENTS)
    await runtime.run("기억해 땅콩", conversation="made")
    await runtime.run("찾아", conversation="recalled")
    await runtime.audit.delete_conversation("made", by=KIM)
    assert "땅콩" not in repr(await read_memory(runtime._journal, KIM))
    assert [each.text for each in await runtime.memory.forgotten(KIM, "recalled")] == ["땅콩"]
    with time_machine.travel(datetime.now(UTC) + timedelta(91)):
        await open_runtime([])  # retention
    assert await runtime.memory.forgotten(KIM, "recalled") == []


async def test_forgetting_copies_no_word_into_a_conversation_that_never_had_it(open_runtime):
    runtime = await open_runtime(["."] * 2)
    await runtime.run("I like peanuts.", conversation="c")
    await runtime.memory.remember(KIM, "health", "peanut allergy")
    await runtime.memory.forget(KIM, "health")
    outcome = await runtime.run("Hello", conversation="c")
    assert list((await runtime._journal.load(outcome.run)).state.started.forgotten) == ["peanut"]


async def test_a_name_used_again_is_rid_of_what_was_withdrawn_under_it(open_runtime):
    runtime = await open_runtime(remembering, agents=AGENTS)
    await runtime.run("기억해 땅콩", conversation="made")
    await runtime.run("찾아", conversation="recalled")
    await runtime.audit.delete_conversation("made", by=KIM)
    with time_machine.travel(datetime.now(UTC) + timedelta(11 * 366)):
        runtime = await open_runtime(remembering, agents=AGENTS)  # retention removes the runs
        await runtime.run("땅콩 쿠키", conversation="recalled")
        await runtime.run("두 개요", conversation="recalled")
    assert "땅콩 쿠키" in last_prompt(runtime)


async def test_a_forgotten_word_goes_also_from_the_start_of_a_line_in_a_result(open_runtime):
    @tool(risk="read")
    def chart() -> dict:
        """The user's chart."""
        return {"allergies": "Known:\npeanut\n\tlatex"}

    runtime = await open_runtime([call("chart"), ".", "."], chart)
    await runtime.run("My chart?", conversation="c")
    await runtime.memory.remember(KIM, "health", "peanut, latex")
    await runtime.memory.forget(KIM, "health")
    await runtime.run("Hello", conversation="c")
    assert not re.search("peanut|latex", last_prompt(runtime))


@pytest.mark.parametrize("how", ["forget", "erase"])
async def test_a_memory_that_is_gone_is_hidden_from_readers_of_its_copies(open_runtime, how):
    script = [remember("건강", "갑상선암 치료중, 010-2345-6789", "fact"), "."]
    script += [
        "갑상선암 보험을 권합니다.",
        "갑상선암 특약도 있습니다.",
        "갑상선암 치료중인 분도 됩니다.",
    ]
    runtime = await open_runtime(script, agents=AGENTS, privacy={"reveal_roles": ["support"]})
    made = await runtime.run("기억해 줘")
    first = await runtime.run("건강 보험 추천해 줘")
    second = await runtime.run("더 있나?", conversation=first.conversation)
    unrelated = await runtime.run("누가 가입하나?", agent="plain")

    async def readable(run):
        views = [runtime.events(run, everything=True), runtime.model_view(run), runtime.wait(run)]
        views.append(runtime.reveal(run, reason="check"))
        return str([await asyncio.gather(*views), [event async for event in runtime.follow(run)]])

    assert "갑상선암" in await readable(first.run) and "2345" in await readable(first.run)
    if how == "forget":
        await runtime.memory.forget(KIM, "건강")
    else:
        await runtime.audit.delete_conversation(made.conversation, by=KIM)
    for later in (first, second):
        assert not re.search("갑상선암|-6789", await readable(later.run))
    assert (await runtime.outcome(first.run)).content == "[forgotten] 보험을 권합니다."
    assert (await runtime.outcome(unrelated.run)).content == "갑상선암 치료중인 분도 됩니다."


@pytest.mark.parametrize("request_text", ["O-17 보여줘", "대전 지점 주문 환불 확인해줘"])
async def test_forgetting_leaves_results_that_only_share_words(open_runtime, request_text):
    @tool(risk="read")
    def order() -> dict:
        """The latest order."""
        return {"상태": "주문 완료", "배송지": "대전"}

    runtime = await open_runtime([call("order"), ".", "."], order)
    await runtime.run(request_text, conversation="c")
    await runtime.memory.remember(KIM, "절차", "주문 환불 전에 대전 지점 확인")
    await runtime.memory.forget(KIM, "절차")
    await runtime.run("고마워", conversation="c")
    prompt = last_prompt(runtime)
    assert "주문 완료" in prompt and prompt.count("대전") == 1 and "지점" not in prompt


async def test_a_large_memory_follows_what_another_process_writes(open_runtime, monkeypatch):
    runtime = await open_runtime([])
    for number in range(30):
        await runtime.memory.remember(KIM, f"note {number}", f"word{'x' * number} " * 40)

    async def recalled(query):
        return [entry.topic for entry in await runtime.memory.recall(KIM, query)]

    assert await recalled("wordxx") == ["note 2"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(LARGE_MEMORIES, "remove", lambda key: None)
        await runtime.memory.forget(KIM, "note 2")
        await runtime.memory.remember(KIM, "coffee", "black")
    assert (await recalled("wordxx"), await recalled("coffee")) == ([], ["coffee"])
    monkeypatch.setattr(LARGE_MEMORIES, "clear", lambda: None)
    await runtime.audit.erase_user("kim", by=KIM)
    assert await recalled("coffee") == []


async def test_an_idle_process_drops_its_copy_of_a_large_memory(open_runtime, monkeypatch):
    monkeypatch.setattr("mapae.knowledge.memory.cache.IDLE_SECONDS", 0.01)
    runtime = await open_runtime([])
    for number in range(30):
        await runtime.memory.remember(KIM, f"note {number}", "word " * 40)
    copy = weakref.ref(await read_memory(runtime.audit.journal, KIM))
    assert copy()
    await asyncio.sleep(0.05)
    assert not copy()


async def test_forgotten_values_are_found_while_a_large_result_is_masked():
    policy, table = Policy(), Placeholders()
    vault = Vault(policy, table)
    phone = vault.mask("010-2345-6789")
    forgotten = [ForgottenValue(text="010-2345-6789", conversation="c", at=datetime.now(UTC))]
    masking = asyncio.create_task(vault.amask([f"user{n}@example.com" for n in range(6000)]))
    while not masking.done():
        assert phone in forgotten_words(forgotten, policy, table)
        await asyncio.sleep(0)
