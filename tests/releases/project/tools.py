from pathlib import Path

from mapae import tool


@tool
def transfer(phone: str, amount: int) -> str:
    """Send money to a phone number."""
    with (Path(__file__).parent / "ledger").open("a") as ledger:
        ledger.write(f"{phone} {amount}\n")
    return "sent"
