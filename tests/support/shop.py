"""A shop's tools, which record their effects in a ledger."""

from mapae import Context, ToolError, tool

ORDERS = {
    "O-17": {"owner": "kim", "paid": 39000, "memo": ""},
    "O-18": {"owner": "han", "paid": 500000, "memo": ""},
}


class Shop:
    def __init__(self):
        self.orders = {name: dict(order) for name, order in ORDERS.items()}
        self.ledger = []
        self.keys = []
        self.lookups = 0
        self.faults = []
        """Exceptions to raise after the effect. Each call takes the next one."""

    @property
    def tools(self):
        return self.get_order, self.refund, self.add_note, self.send_mail

    @tool(risk="read")
    async def get_order(self, order_id: str) -> dict:
        """Look up one order."""
        self.lookups += 1
        if order_id not in self.orders:
            raise ToolError("No such order.")
        return self.orders[order_id]

    @tool(risk="critical", audit=["amount"])
    async def refund(self, order_id: str, amount: float, ctx: Context) -> str:
        """Pay money back."""
        return self._effect(ctx, "refund", order_id, amount)

    @tool(risk="write")
    async def add_note(self, text: str, ctx: Context) -> str:
        """Add a note."""
        return self._effect(ctx, "note", text)

    @tool
    async def send_mail(self, text: str, ctx: Context) -> str:
        """Send a mail."""
        return self._effect(ctx, "mail", text)

    def _effect(self, ctx, *entry):
        if ctx.key not in self.keys:
            self.ledger.append(entry)
        self.keys.append(ctx.key)
        if self.faults:
            raise self.faults.pop(0)
        return f"{entry[0]} done"
