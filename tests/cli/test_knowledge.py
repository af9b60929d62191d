from support.documents import RULES

from mapae.testing import call


def test_index_names_what_it_leaves_out_and_search_prints_hits(mapae, shop):
    shop()
    (mapae.folder / "rules/취업규칙.txt").write_text(RULES, "cp949")
    (mapae.folder / "rules/cut.pdf").write_text("%PDF")
    done = mapae("index", "--strict")
    assert done.status == 1 and "Left out: cut.pdf: it is broken" in done.out
    assert "3 files" in done.out and "Reading rules: 4 of 4" in done.err
    [hit] = mapae("search", "취업규칙 제3조", "--top", "1", "--json").records
    assert (hit["source"], hit["article"], hit["tier"]) == ("취업규칙.txt", "제3조", "keywords")


def test_a_user_lists_corrects_and_forgets(mapae, shop):
    shop([call("remember", topic="branch", value="Seoul", kind="guess"), "Noted."])
    mapae.edit("mapae.yaml", "tools: [", "tools: [remember, ")
    assert mapae("run", "I work in Seoul.").status == 0
    assert mapae("memory", "correct", "Branch", "Busan").status == 0
    [entry] = mapae("memory", "list", "--json").records
    assert (entry["value"], entry["kind"], entry["source"]) == ("Busan", "fact", "user")
    assert mapae("memory", "forget", "branch").out == "Forgot branch.\n"
