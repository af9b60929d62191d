import asyncio
import functools
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field

from mapae import Context, ToolError, User, tool
from mapae.errors import ConfigError
from mapae.sources.python.functions import as_tool
from mapae.user_threads import MAX_HUNG, DefaultExecutor

CONTEXT = Context(User(id="kim"), key="k-1")


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(BaseModel):
    title: str
    price: Decimal = Field(gt=0)


class Node(BaseModel):
    children: list["Node"] = []


@tool(risk="write", name="order", roles=["support"])
def place_order(
    lines: list[Line], day: date, ctx: Context, speed: Speed = Speed.SLOW, tip: Decimal = Decimal(5)
):
    """Place an order.

    Args:
        day: When it
            should arrive.
    """
    return {"total": sum(line.price for line in lines) + tip, "day": day.day, "by": ctx.user.id}


def test_the_schema_has_no_noise_and_hides_the_context():
    order = as_tool(place_order)
    assert (order.name, order.description, order.risk) == ("order", "Place an order.", "write")
    line = {
        "type": "object",
        "properties": {
            "title": {"type": "string"},
            "price": {"type": "number", "exclusiveMinimum": 0},
        },
        "required": ["title", "price"],
        "additionalProperties": False,
    }
    assert order.parameters == {
        "type": "object",
        "properties": {
            "lines": {"type": "array", "items": line},
            "day": {"type": "string", "format": "date", "description": "When it should arrive."},
            "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
            "tip": {"type": "number", "default": 5},
        },
        "required": ["lines", "day"],
        "additionalProperties": False,
    }


async def test_arguments_arrive_in_their_types_and_the_function_stays_callable():
    lines = [{"title": "a", "price": 0.1}, {"title": "b", "price": 0.2}]
    result = await as_tool(place_order).execute({"lines": lines, "day": "2026-03-01"}, CONTEXT)
    assert result == {"total": 5.3, "day": 1, "by": "kim"}
    assert place_order([], date(2026, 3, 2), CONTEXT)["day"] == 2


async def test_any_parameter_name_and_field_settings():
    @tool
    async def odd(
        json: str, _id: Annotated[int, Field(ge=1)], model_config: int = Field(3, description="x")
    ):
        return [json, _id, model_config]

    made = as_tool(odd)
    assert made.risk == "sensitive"
    assert made.parameters["properties"]["_id"] == {"type": "integer", "minimum": 1}
    assert made.parameters["required"] == ["json", "_id"]
    assert await made.execute({"json": "a", "_id": 2}, CONTEXT) == ["a", 2, 3]


def test_a_recursive_type_keeps_a_local_reference():
    def walk(tree: Node): ...

    validator = jsonschema.Draft202012Validator(as_tool(walk).parameters)
    assert validator.is_valid({"tree": {"children": [{"children": [{}]}]}})
    assert not validator.is_valid({"tree": {"children": [{"children": [{"admin": True}]}]}})


@pytest.mark.parametrize("wrong", [{"day": "2026-02-30"}, {"day": "2026-02-03", "admin": True}, {}])
async def test_arguments_that_do_not_convert_are_a_definite_failure(wrong):
    ran = []

    def book(day: date):
        ran.append(day)

    with pytest.raises(ToolError, match="Wrong arguments"):
        await as_tool(book).execute(wrong, CONTEXT)
    assert not ran


async def test_results_become_json_with_exact_decimals_as_numbers():
    @dataclass
    class Bill:
        lines: tuple[Line, ...]
        day: date
        speed: Speed
        long: Decimal
        ratio: float

    def bill():
        lines = (Line(title="7", price=Decimal("39000.00")), Line(title="가", price="0.10"))
        return Bill(lines, date(2026, 1, 2), Speed.FAST, Decimal("1.0000000000000000001"), 1e999)

    assert json.dumps(await as_tool(bill).execute({}, CONTEXT), ensure_ascii=False) == (
        '{"lines": [{"title": "7", "price": 39000}, {"title": "가", "price": 0.1}], '
        '"day": "2026-01-02", "speed": "fast", "long": "1.0000000000000000001", "ratio": null}'
    )


@pytest.mark.parametrize("body", [object, sys.exit, lambda: next(iter(())), lambda: Line()])
async def test_what_goes_wrong_after_the_start_is_never_a_definite_failure(body):
    with pytest.raises((ValueError, RuntimeError)):
        await as_tool(lambda: body()).execute({}, CONTEXT)


async def test_a_wrapped_async_function_is_awaited():
    async def ping(n: int):
        return n + 1

    wrapped = functools.wraps(ping)(lambda **arguments: ping(**arguments))
    assert await as_tool(wrapped).execute({"n": 1}, CONTEXT) == 2


async def test_slow_functions_block_nothing_and_deliver_late():
    release = threading.Event()
    slow = as_tool(lambda: release.wait(30) and "late")
    tasks = [asyncio.ensure_future(slow.execute({}, CONTEXT)) for _ in range(50)]
    done, _ = await asyncio.wait(tasks, timeout=0.05)
    assert not done
    assert await as_tool(lambda: "quick").execute({}, CONTEXT) == "quick"
    release.set()
    assert await asyncio.gather(*tasks) == ["late"] * 50


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_whose_threads_hang_is_refused_until_they_end(call, is_async):
    loop, entered, go = asyncio.get_running_loop(), asyncio.Queue(), threading.Event()
    loop.set_default_executor(DefaultExecutor())

    def hang() -> bool:
        loop.call_soon_threadsafe(entered.put_nowait, threading.current_thread())
        return go.wait()

    async def hang_in_thread() -> bool:
        return await asyncio.to_thread(hang)

    hanging, threads = as_tool(hang_in_thread if is_async else hang), []
    for _ in range(MAX_HUNG):
        attempt = asyncio.create_task(call(hanging))
        threads.append(await entered.get())
        attempt.cancel()
        await asyncio.wait([attempt])
    with pytest.raises(ToolError, match="not responding: 16 earlier calls"):
        await call(hanging)
    assert await call(as_tool(lambda: "fine")) == "fine"
    assert all(thread.daemon for thread in threads)
    go.set()
    for thread in threads:
        thread.join()
    assert await call(hanging) is True


def test_a_function_that_hangs_does_not_hold_the_process():
    program = """
import asyncio, time
from mapae.sources.python.functions import as_tool
hang = as_tool(lambda: time.sleep(600))
try:
    asyncio.run(asyncio.wait_for(hang.execute({}, None), 0.05))
except TimeoutError:
    print("timed out")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"timed out\n", b"")


def test_what_cannot_be_a_tool_says_why():
    def untyped(order_id): ...
    def loose(**options: str): ...
    def opaque(lock: threading.Event): ...

    for function, why in [(untyped, "order_id has no type"), (loose, "by name"), (opaque, "JSON")]:
        with pytest.raises(ConfigError, match=why):
            as_tool(function)
    with pytest.raises(ConfigError, match="Did you mean 'roles'"):
        tool(role=["a"])(untyped)
    with pytest.raises(ConfigError, match="risk: Input should be 'read'"):
        tool(risk="low")(untyped)
    with pytest.raises(ConfigError, match="keywords only"):
        tool("read")
