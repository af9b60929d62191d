"""Invented sales figures."""

from typing import Literal

from mapae import ToolError, tool

SALES = {("Seoul", 3): 1250, ("Busan", 3): 830, ("Seoul", 4): 1310, ("Busan", 4): 790}


@tool(risk="read", trusted=True)
def get_sales(city: Literal["Seoul", "Busan"], month: int) -> dict:
    """The units that one city sold in one month (1 to 12)."""
    if (city, month) not in SALES:
        raise ToolError("There are figures for March and April only.")
    return {"city": city, "units": SALES[city, month]}
