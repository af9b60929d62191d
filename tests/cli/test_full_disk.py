"""A full disk, imitated by a limit on the size of a process's files."""

import json
import sys

import httpx2
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit")


def limit_files(pid, size):
    import resource

    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, -1))


def test_readiness_and_commands_follow_the_disk(mapae, shop):
    shop(["Hello."] * 2)
    headers = {"authorization": f"Bearer {mapae('token', 'kim').out.strip()}"}
    with mapae.start("serve", "--port", "0", "--json") as server:
        try:
            address = json.loads(server.stdout.readline())["address"]
            with httpx2.Client(
                base_url=address, headers=headers, trust_env=False, timeout=60
            ) as kim:
                for size, status in ((20_000, 503), (-1, 200)):
                    limit_files(server.pid, size)
                    assert kim.post("/v1/agent/chat", json={"message": "Hi"}).status_code == status
                    assert kim.get("/readyz").status_code == status
        finally:
            server.terminate()
    command = mapae.start("run", "Hi", preexec_fn=lambda: limit_files(0, 1000))
    assert "the disk is full" in command.communicate()[1]


def test_a_cut_export_is_not_left_behind(tmp_path, mapae, shop, monkeypatch):
    from mapae.audit import Audit
    from mapae.cli import build_app

    async def export(self, file, *_, **__):
        file.write(b"the first line\n")
        raise OSError(28, "No space left on device")

    shop()
    monkeypatch.setattr(Audit, "export", export)
    (folder := tmp_path / "exports").mkdir()
    words = ["audit", "export", "-c", str(tmp_path / "mapae.yaml"), "-o", str(folder / "a.jsonl")]
    monkeypatch.setattr("logging.lastResort", None)
    with pytest.raises(SystemExit, match="2"):
        build_app()(words)
    assert not list(folder.iterdir())
