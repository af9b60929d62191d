import pytest

TOOLS = '''
from mapae import ToolError, tool

@tool(risk="read", trusted=True)
def get_account(account: str) -> dict:
    """Look up an account."""
    if account == "A-0":
        raise ToolError("No such account.")
    return {"balance": 5000, "phone": "010-2345-6789"}

@tool(risk="write", trusted=True, same_if=False)
def transfer(account: str, amount: int) -> str:
    """Send money."""
    return "sent"

@tool
def close_account(account: str) -> str:
    """Close an account."""
    return "closed"
'''

CONFIG = """
models: {default: {local: ./absent.gguf}}
timezone: Asia/Seoul
calendar: {country: KR}
users:
  kim: {roles: [clerk], manager: lee}
  han: {roles: [clerk]}
  lee: {roles: [team_lead]}
  park: {roles: [dept_head]}
sources: {core: {python: tools.py}}
tools:
  close_account: {roles: [clerk], require: [{rule: "business_day && now.getHours() < 16"}]}
  transfer:
    roles: [clerk]
    precheck: {tool: get_account, args: {account: args.account}}
    require: [{rule: args.amount > 0}, {rule: args.amount <= found.balance}]
    cap: [{sum: args.amount, max: 3000, within: 1d}, {max: 9, per: args.account, within: day}]
    approval:
      line:
        - {manager: 1, when: args.amount > 100}
        - {roles: [dept_head], when: args.amount > 1000}
"""


@pytest.fixture
def bank(tmp_path):
    """`bank(name, old, new)` writes the bank's config with that edit, and returns its path."""
    (tmp_path / "tools.py").write_text(TOOLS)

    def write(name="mapae.yaml", old="", new=""):
        assert old in CONFIG
        (tmp_path / name).write_text(CONFIG.replace(old, new))
        return tmp_path / name

    return write
