import signal
import subprocess
import sys
import threading

from mapae.testing import call

LOOKUP = call("get_order", order_id="O-1001")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mapae", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "approvals" in done.stdout
    assert not imported & {"asyncio", "httpx2", "pydantic", "rich", "sqlalchemy", "yaml"}


def test_json_is_alone_on_stdout_and_the_run_can_be_read_back(mapae, shop):
    server = shop([LOOKUP, "대전에\u2028있습니다."])
    mapae.edit("tools.py", "HERE =", "print('on import')\nHERE =")
    noise = "print('from Python'); __import__('os').system('echo from a child')"
    mapae.edit("tools.py", "    if order_id not in", f"    {noise}\n    if order_id not in")

    done = mapae("run", "O-1001 어디예요?", "--json")
    stored = [record for record in done.records if record["type"] != "delta"]
    assert done.status == 0
    assert [r["type"] for r in stored] == ["run_started", "tool_call", "tool_result", "answer"]
    assert stored[-1]["content"] == "대전에\u2028있습니다." and "대전에" in done.out
    assert all(noise in done.err for noise in ["on import", "from Python", "from a child"])

    [listed] = mapae("runs", "--json").records
    assert (listed["id"], listed["user"]) == (stored[0]["run"], "kim")
    seen = mapae("show", listed["id"], "--model", "--json").records
    assert [[m["content"] for m in step["messages"]] for step in seen] == [
        [m["content"] or "" for m in request["messages"]] for request in server.requests
    ]


def test_text_stays_text(mapae, shop):
    forged = "[red]Done[/red] :smile: \x1b[2J\x9b2J\r\u202e\n  Receipt: refund ok"
    shop([call("get_order", order_id="\x1b]0;x\x07[/b]"), forged, forged])
    done = mapae("run", "Refund it")
    assert not set(done.out) & set("\x1b\x9b\x07\u202e")
    assert "  │ [red]Done[/red] :smile: <U+001B>[2J<U+009B>2J<U+000D><U+202E>\n" in done.out
    assert "\n  │   Receipt: refund ok\n  No changes were made.\n" in done.out


def test_a_stopped_run_exits_1_with_what_it_found(mapae, shop):
    shop([LOOKUP])
    mapae.edit("mapae.yaml", "agents:", "limits: {steps: 1}\nagents:")
    done = mapae("run", "Where is O-1001?")
    stopped, found = done.out.split("Incomplete")
    assert done.status == 1 and "max_steps" in stopped and "Daejeon" in found


def test_ctrl_c_leaves_a_run_that_resumes(mapae, shop):
    thinking, interrupted = threading.Event(), threading.Event()

    def model(request):
        if request.messages[-1].role != "tool":
            return LOOKUP
        thinking.set()
        interrupted.wait(60)
        return "In Daejeon."

    shop(model)
    with mapae.start("run", "Where is O-1001?") as process:
        assert thinking.wait(60)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    interrupted.set()
    assert process.returncode == 130 and "Traceback" not in err

    done = mapae(*err.partition("To resume: mapae ")[2].split(), "--json")
    [answer] = done.of("answer")
    assert (done.status, answer["content"], answer["usage"]["tool_runs"]) == (0, "In Daejeon.", 1)


def test_tools_are_listed_as_the_model_sees_them(mapae, shop):
    shop()
    tools = {tool["name"]: tool for tool in mapae("tools", "--json").records}
    assert (tools["refund"]["source"], tools["refund"]["risk"]) == ("shop", "critical")
    assert list(tools["refund"]["parameters"]["properties"]) == ["order_id", "amount"]
    offered = mapae("tools", "--user", "lee").out
    assert "query: string" in offered and "refund" not in offered
