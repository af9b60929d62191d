# The whole system in one: a small model routes each request to a specialist, and each specialist
# has its own MCP server. Run it where `python` has Mapae installed.
#
#   mapae run "010-2345-6789 lost his card. Note that, and open a ticket."
#   mapae run "E-mail our fees to minjun@example.com."
#   mapae run "Remember that my tickets go to the Gangnam office."
#   mapae run "Send 3,000,000 won from C-1001 to account 110-123-456789."
#   mapae approve CALL --user lee; mapae approve CALL --user park

models:
  default: {url: "http://127.0.0.1:8000/v1", name: Qwen/Qwen3-30B-A3B}
  small: {url: "http://127.0.0.1:8001/v1", name: Qwen/Qwen3-4B, thinking: false}

users:
  kim: {roles: [clerk], tenant: seoul}
  lee: {roles: [approver], tenant: seoul}
  park: {roles: [approver], tenant: seoul}
default_user: kim

sources:
  customers: {mcp: {command: [python, customers.py]}}
  transactions: {mcp: {command: [python, transactions.py]}}
  documents: {mcp: {command: [python, documents.py]}}

tools:
  lookup_customer: {risk: read, roles: [clerk], fields: {name: mask}}
  add_note: {risk: write, roles: [clerk], bind: {employee: user.id}, errors: definite}
  open_ticket: {risk: write, roles: [clerk], bind: {employee: user.id}, errors: definite}
  get_account: {risk: read, roles: [clerk], trusted: true}
  transfer:
    risk: critical                        # two approvers, and never the requester
    roles: [clerk]
    bind: {employee: user.id}
    precheck: {tool: get_account, args: {customer_id: args.customer_id}}
    require:
      - {rule: "args.amount > 0", else: "The amount must be more than 0."}
      - {rule: "args.amount <= found.balance", else: "The balance is too low."}
    cap: {sum: args.amount, max: 5000000, per: user, within: 1d}
    idempotency: {argument: key}
    card: "Send {amount} won from {customer_id} to {to_account}; cannot be undone"
  read_document: {risk: read, trusted: true}
  send_email:
    risk: sensitive                       # the clerk confirms
    roles: [clerk]
    external: [email, name]               # no account or resident number leaves by mail

agents:
  default:
    pattern: router
    models: {router: small}
    agents: [customers, transactions, documents]
    tools: [remember, recall, forget]     # for requests that fit no specialist
  customers:
    description: Finds customers, and writes notes and tickets on them.
    sources: [customers]
    tools: [recall]
  transactions:
    description: Balances, past transfers, and sending money.
    sources: [transactions]
    tools: [calculate, recall]
  documents:
    description: The bank's fees and guides, and e-mail to customers.
    sources: [documents]
    tools: [recall]
