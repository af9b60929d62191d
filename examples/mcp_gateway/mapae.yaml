# Mapae as the MCP server in front of a REST API. The agent needs no Mapae code.
#
#   python api.py &
#   python agent.py kim "What has the customer with the phone 010-2345-6789 spent?"
#   mapae runs
#
# kim is offered both tools, and han only the lookup.

models:
  default: {url: "http://127.0.0.1:8000/v1", name: Qwen/Qwen3-8B}   # calls over MCP use no model

users:
  kim: {roles: [support, analyst], tenant: seoul}
  han: {roles: [support], tenant: seoul}

sources:
  customers: {openapi: openapi.yaml, url: "http://127.0.0.1:8100"}

tools:
  lookup_customer:
    roles: [support]
    bind: {branch: user.tenant}           # the agent cannot ask about another branch
    fields: {name: mask, credit_memo: drop}
  query_transaction_summary:
    roles: [analyst]
    bind: {branch: user.tenant}
    fields: {total: range, largest: range}
    audit: [customer_id]                  # stays readable for the whole audit period

agents:
  default: {sources: [customers]}

prompts:
  customer_brief:
    description: A short brief before a call with a customer.
    text: "Look up the customer with the phone {phone}, and sum up their spending in two lines."
