"""Each mistake gives one sentence and its exit status. The fixture checks for a traceback."""

import socket

import pytest

from mapae.testing import HttpError


def complaint(done, status):
    assert (done.status, done.out) == (status, "")
    [line] = [line for line in done.err.splitlines() if "Made the master key" not in line]
    return line


def test_unreachable_server(mapae):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        mapae("init", "--url", url, "--model", "qwen")
        done = mapae("run", "Hello")
    assert done.status == 1
    [line] = [line for line in done.out.splitlines() if url in line]
    assert "model_error" in line


def test_wrong_model_name(mapae, shop):
    shop([HttpError(404, "The model `qwen3` does not exist.")])
    mapae.edit("mapae.yaml", '"scripted"', "qwen3")
    done = mapae("run", "Hello", "--json")
    [error] = done.of("error")
    assert (done.status, error["stop_reason"]) == (1, "model_error")
    assert "qwen3" in error["message"]


def test_bad_config_names_the_line_and_the_nearest_key(mapae, shop):
    shop()
    mapae.edit("mapae.yaml", "approval:", "aproval:")
    lines = (mapae.folder / "mapae.yaml").read_text("utf-8").splitlines()
    number = next(n for n, line in enumerate(lines, 1) if "aproval" in line)
    line = complaint(mapae("run", "Hello", "--json"), 2)
    assert f"line {number}" in line and "'approval'" in line


def test_missing_config(mapae):
    assert "other.yaml" in complaint(mapae("runs", "-c", "other.yaml"), 2)


def test_tools_file_that_fails_to_import(mapae, shop):
    shop()
    mapae.edit("tools.py", "import sqlite3", "import sqlite4")
    line = complaint(mapae("tools"), 2)
    assert "tools.py" in line and "sqlite4" in line


@pytest.mark.parametrize("command", ["show", "resume", "approve"])
def test_unknown_run_or_call(mapae, shop, command):
    shop()
    assert "nope" in complaint(mapae(command, "nope-1"), 2)


@pytest.mark.parametrize("flags", [[], ["--done", "--not-done"]])
def test_resolve_needs_one_finding(mapae, flags):
    assert "--not-done" in complaint(mapae("resolve", "any-1", *flags), 2)


def test_a_server_needs_its_model(mapae):
    assert "--model" in complaint(mapae("demo", "--url", "http://models.example/v1"), 2)
    assert not list(mapae.folder.iterdir())


def test_init_replaces_nothing(mapae):
    (mapae.folder / "tools.py").write_text("mine")
    assert "tools.py" in complaint(mapae("init"), 2)
    assert [file.read_text() for file in mapae.folder.iterdir()] == ["mine"]


def test_a_message_in_another_encoding_is_not_sent_garbled(mapae):
    assert "UTF-8" in complaint(mapae("run", "환불".encode("cp949")), 2)
