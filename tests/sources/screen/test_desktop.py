"""A real window under Xvfb. Mapae runs in a process of its own, which knows only that display."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs

TEXT = (
    "수수료 Fee 환급: 고객님께서 요청하신 내용을 오늘 안으로 처리하였음을 알려 드립니다 (50,000원)"
)
FORM = """
import sys, tkinter as tk
root = tk.Tk()
root.tk.call("tk", "scaling", sys.argv[1])
root.geometry("+130+90")
entry = tk.Entry(root, bg="#ffffa0", font=("sans", 14))
entry.pack(padx=30, pady=30)
entry.bind("<Button-1>", lambda _: entry.focus_force())
save = lambda: print(entry.get(), flush=True)
tk.Button(root, text="Save", bg="#ffa060", activebackground="#ffa060", command=save).pack(pady=30)
root.update()
print("ready", flush=True)
root.mainloop()
"""
AGENT = """
import asyncio, json, sys
from support.vision_model import clicking_model
from support import approve, config_for, statuses
from mapae import Runtime
from mapae.testing import ScriptedModel, call

storage, screen = json.loads(sys.argv[1])
models = {"default": {"url": "http://127.0.0.1:9/v1", "name": "x", "vision": True}}
config = config_for(storage, models=models, sources={"pc": {"screen": screen}})
steps = ["#ffffa0", call("type", text=sys.argv[2] + "x"), call("key", key="backspace")]
steps += [call("scroll", direction="down"), "#ffa060"]
model = ScriptedModel(clicking_model(*steps, pixels=screen["pointing"] == "qwen2.5-vl"))

async def main():
    async with Runtime.open(config, models={"default": model}) as runtime:
        outcome, asked = await runtime.run("Fill it in."), []
        while outcome.waiting and len(asked) < 9:
            asked.append(outcome.waiting[0].text.split()[0])
            outcome = await approve(runtime, outcome, "kim")
    print(json.dumps([asked, statuses(outcome)]))
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("size", "scale", "settings"),
    [
        ("800x600", "1.33", {"pointing": "qwen3-vl"}),
        ("1920x1200", "2.66", {"pointing": "qwen2.5-vl", "region": [100, 50, 1800, 1100]}),
    ],
)
def test_a_form_is_filled_with_every_click_and_key_confirmed(storage, size, scale, settings):
    xvfb = needs(shutil.which("Xvfb"), "needs Xvfb")
    screen = {"desktop": True, "seen_by": ["default"], **settings}
    command = [xvfb, "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", f"{size}x24"]
    pipe = {"stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipe) as display:
        try:
            pipe["env"] = os.environ | {"DISPLAY": f":{int(display.stdout.readline())}"}
            with subprocess.Popen([sys.executable, "-Xutf8", "-c", FORM, scale], **pipe) as form:
                try:
                    assert form.stdout.readline() == "ready\n"
                    agent = [sys.executable, "-c", AGENT, json.dumps([storage, screen]), TEXT]
                    done = subprocess.run(agent, cwd=Path(__file__).parents[2], check=True, **pipe)
                finally:
                    form.kill()
                saved = form.stdout.read()
        finally:
            display.terminate()
    assert json.loads(done.stdout) == [["click", "type", "key", "click"], ["ok"] * 6]
    assert saved == f"{TEXT}\n"
