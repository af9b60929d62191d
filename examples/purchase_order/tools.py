"""The supplier's API as tools."""

import os

import httpx2

from mapae import Context, ToolError, tool

SUPPLIER = os.environ.get("SUPPLIER_URL", "http://127.0.0.1:8711")


async def send(method: str, path: str, **options) -> dict:
    async with httpx2.AsyncClient(base_url=SUPPLIER, trust_env=False) as client:
        response = await client.request(method, path, **options)
    if response.status_code in (400, 404):
        raise ToolError(response.text)  # a definite no; any other fault leaves the outcome unknown
    return response.raise_for_status().json()


@tool
async def request_quote(item: str, quantity: int) -> dict:
    """Ask the supplier for a quote."""
    return await send("POST", "/quotes", json={"item": item, "quantity": quantity})


@tool
async def get_quote(quote_id: str) -> dict:
    """Look up a quote."""
    return await send("GET", "/quotes", params={"id": quote_id})


@tool
async def place_order(quote_id: str, total: int, buyer: str, ctx: Context) -> dict:
    """Order what was quoted."""
    order = {"quote_id": quote_id, "total": total, "buyer": buyer}
    return await send("POST", "/orders", json=order, headers={"Idempotency-Key": ctx.key})
