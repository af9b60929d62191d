# Haneul Mall (하늘몰), an invented shop. This file says what its agent may do, and on whose word.

models:
  # Your own server: {url: "http://127.0.0.1:8000/v1", name: Qwen/Qwen3-30B-A3B}
  default: {local: Qwen/Qwen3-4B-GGUF}   # in this process, downloaded on first use

users:
  kim: {roles: [support, approver]}   # an approver too, but never of their own request
  lee: {roles: [approver]}
  park: {roles: [approver]}
  choi: {roles: [auditor, admin]}     # reads every run, and may pause changes
default_user: kim

sources:
  shop: {python: tools.py}

knowledge:
  rules: {path: rules}              # Markdown, text, HTML, PDF, DOCX, HWPX or HWP

tools:
  find_customer: {risk: read, roles: [support]}
  list_orders: {risk: read, roles: [support]}
  get_order:
    risk: read
    roles: [support]
  refund:
    risk: critical
    roles: [support]
    bind: {employee: user.id}         # filled in by the gate; the model never sees it
    precheck: {tool: get_order, args: {order_id: args.order_id}}   # its result is `found`
    require:
      - {rule: "args.amount > 0 && args.amount <= 200000", else: "A refund is 1 to 200,000 won."}
      - {rule: "args.amount <= found.paid - found.refunded", else: "That is more than is left to refund."}
    cap: {sum: args.amount, max: 1000000, per: user, within: 1d}
    approval: {count: 2, roles: [approver], expires: 4h}
    idempotency: true                 # the ledger takes each key once
    same_if: [order_id]               # a second refund of one order is a repeat
    audit: [order_id, amount]
    card: "Refund {amount:,} won for order {order_id}. It cannot be undone."

agents:
  default:
    instructions: You help the support desk of Haneul Mall, a Korean online shop.
    tools: [find_customer, list_orders, get_order, search_knowledge, refund, calculate]
