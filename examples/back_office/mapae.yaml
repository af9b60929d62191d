# Refunds a sheet of overcharged fees with one review. See README.md.
models:
  default: {local: Qwen/Qwen3-4B-GGUF}

timezone: Asia/Seoul

users:
  kim: {roles: [clerk]}
  lee: {roles: [team_lead]}
  park: {roles: [dept_head]}
default_user: kim

sources:
  bank:
    sql: sqlite:///bank.db
    tables:
      charges: {description: Fees that were charged. Amounts are in won.}
      refunds: {columns: [charge_id, amount, clerk], description: Refunds that were paid.}
    queries:
      get_charge:
        description: A charge's fee, and how much of it was refunded.
        statement: >
          select fee, coalesce(amount, 0) as refunded
          from charges left join refunds using (charge_id) where charge_id = :charge_id
        parameters: {charge_id: {type: string}}
      refund_fee:
        description: Refund part of a fee to the customer who paid it.
        statement: >
          insert into refunds values (:request_key, :charge_id, :amount, :clerk)
          on conflict (request_key) do nothing
        parameters:
          charge_id: {type: string}
          amount: {type: integer, minimum: 1, description: In won.}
          clerk: {type: string}
          request_key: {type: string}

tools:
  refund_fee:
    risk: critical
    roles: [clerk]
    bind: {clerk: user.id}
    precheck: {tool: get_charge, args: {charge_id: args.charge_id}}
    require:
      - {rule: "size(found) == 1", else: There is no such charge.}
      - {rule: "found[0].refunded == 0", else: This charge was already refunded.}
      - {rule: "args.amount <= found[0].fee", else: The refund is more than the fee.}
    approval:
      line:
        - {roles: [team_lead]}
        - {roles: [dept_head], when: "args.amount > 1000000"}
    cap: {sum: args.amount, max: 5000000, per: user, within: day}
    idempotency: {argument: request_key}
    same_if: [charge_id]
    card: "Refund {amount:,} won of charge {charge_id}"

agents:
  default:
    instructions: You help a bank's back office check fees and refund them.
    tools: [query_bank, refund_fee]
