# From a quote to a purchase order. The supplier loses its first reply, and still gets one order.
#
#   python supplier.py &
#   mapae run "Get a quote for 20 toner, then order it."
#   mapae approve CALL --user lee
#   curl http://127.0.0.1:8711/orders
models:
  default: {local: Qwen/Qwen3-4B-GGUF}

users:
  kim: {roles: [buyer]}
  lee: {roles: [approver]}
default_user: kim

sources:
  supplier: {python: tools.py}

tools:
  request_quote: {risk: read}
  get_quote: {risk: read}
  place_order:
    risk: critical
    roles: [buyer]
    bind: {buyer: user.id}
    precheck: {tool: get_quote, args: {quote_id: args.quote_id}}
    require:
      - {rule: "args.total == found.total", else: "The total must be that of an existing quote."}
    cap: {sum: args.total, max: 5000000, per: user, within: 1d}
    approval: {count: 1, expires: 4h}
    idempotency: true
    same_if: [quote_id]
    card: "Order quote {quote_id} for {total:,} won. It can be cancelled until it ships."

agents:
  default:
    instructions: You buy office supplies.
    tools: [request_quote, place_order]
