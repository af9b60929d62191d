"""In any order of events, no effect is repeated or unapproved, and the receipts are true."""

from promises import play


async def test_the_promises_hold_against_a_ledger(tmp_path):
    broken, seen = await play(tmp_path, seed=4, steps=250)
    assert broken == []
    cases = ["approved by two", "knowing repeat", "crashes", "sent, ok", "sent, lost reply"]
    assert [case for case in cases if not seen[case]] == []


async def test_the_promises_hold_with_an_approval_line(tmp_path, storage):
    broken, seen = await play(tmp_path, seed=1, steps=150, storage=storage)
    assert broken == []
    assert seen["both tiers"] and seen["sent, ok"]
