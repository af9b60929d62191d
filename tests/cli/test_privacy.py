import re


def test_mask_needs_no_config_and_keeps_the_rest_of_the_text(mapae):
    done = mapae("mask", typed="김철수\t010-1234-5678로\n15000000원\n")
    assert re.fullmatch(r"\[NAME_\w{3}\]\t\[PHONE_\w{3}\]로\n15000000원\n", done.out)

    (mapae.folder / "old.txt").write_text("김철수 고객님", "cp949")
    wrong = mapae("mask", "old.txt")
    assert wrong.status == 2 and "--encoding cp949" in wrong.err and not wrong.out
    [record] = mapae("mask", "old.txt", "--encoding", "cp949", "--json").records
    assert record["text"] == f"{record['placeholders'][0]} 고객님"


def test_reveal(mapae, shop):
    shop(["Noted."])
    mapae.edit("mapae.yaml", "\nusers:", "\nprivacy: {reveal_roles: [support]}\nusers:")
    run = mapae("run", "Call 010-1234-5678", "--json").records[0]["run"]
    assert mapae("reveal", run, "--reason", "curious", "--user", "lee").status == 1
    done = mapae("reveal", run, "--reason", "to call back")
    assert done.out.splitlines()[1].split() == ["010-****-5678", "010-1234-5678"]
