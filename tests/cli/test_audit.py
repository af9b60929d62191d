import json
import shutil


def test_the_audit_commands_from_a_run_to_a_restore(mapae, shop, tmp_path):
    shop(["안녕하세요."])
    run = mapae("run", "안녕", "--json").records[0]
    [report] = mapae("audit", "verify", "--json").records
    assert (report["ok"], report["seals"], report["unsealed"]) == (True, 1, 0)

    export = mapae("audit", "export", "--json", "--user", run["user"], "--since", "2020-01-01")
    assert export.records[0]["run"] == run["run"]
    (tmp_path / "export.jsonl").write_text(export.out, "utf-8")
    (tmp_path / "key.pem").write_text(mapae("audit", "key").out)
    auditor = "audit", "verify", "-c", "none.yaml", "--public-key", "key.pem", "export.jsonl"
    assert mapae(*auditor).status == 0
    (tmp_path / "export.jsonl").write_text(export.out.replace('"answer"', '"error"'), "utf-8")
    edited = mapae(*auditor)
    assert (edited.status, "was edited" in edited.out) == (1, True)

    assert json.loads(mapae("erase", "--user", run["user"], "--json").out)["conversations"] == 1
    assert mapae("rotate-key").status == mapae("backup", "backup.db").status == 0
    key = (tmp_path / ".mapae-keys/master.key").rename(tmp_path / "kept.key")
    shutil.rmtree(tmp_path / ".mapae")
    assert "master.key is missing" in mapae("restore", "backup.db").err
    key.rename(tmp_path / ".mapae-keys/master.key")
    assert "paused" in mapae("restore", "backup.db").out
    assert "Verified" in mapae("audit", "verify").out
