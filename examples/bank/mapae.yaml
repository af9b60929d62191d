# Transfers through a core-banking API under a bank's approval rules. See README.md.
models:
  default: {local: Qwen/Qwen3-4B-GGUF}

timezone: Asia/Seoul
calendar: {country: KR, closed: [2027-05-03]}

users:
  kim: {roles: [clerk], manager: lee, attributes: {branch: "0101"}}
  yoon: {roles: [clerk, on_duty], manager: lee, attributes: {branch: "0101"}}
  lee:
    roles: [team_lead]
    manager: park
    # A real absence is shorter. This one lasts so that the example works on any day.
    deputy: {user: choi, from: 2025-01-01, until: 2099-12-31}
  choi: {roles: [team_lead], manager: park}
  park: {roles: [dept_head]}
  jung: {roles: [compliance]}
  han: {roles: [compliance]}
  seo: {roles: [auditor]}
default_user: kim

sources:
  core:
    openapi: core.yaml
    url: http://127.0.0.1:8712
    outcome:
      ok: "result.rsp_cd == '0000'"
      failed: "result.rsp_cd.startsWith('E')"

tools:
  CBS0100Q:
    <<: &envelope
      roles: [clerk]
      bind: {dataHeader.oprt_id: user.id}
      idempotency: {argument: dataHeader.guid}
    name: get_account
    description: Look up an account's holder and balance (blnc_amt, in won).
    parameters: &by_account
      dataHeader.chnl_cd: {value: AI}
      dataBody.acno: {name: account, description: The account number.}
    result: [rsp_msg, dataBody.cust_nm, dataBody.blnc_amt]
    risk: read

  CBS0110Q:
    <<: *envelope
    name: list_transfers
    description: List the transfers from an account, with payee (opp_acno), amount and memo (rmrk).
    parameters: *by_account
    result: [rsp_msg, dataBody.grid.opp_acno, dataBody.grid.trns_amt, dataBody.grid.rmrk]
    risk: read

  CBS0200U:
    <<: *envelope
    name: transfer
    description: Send money from a customer's account.
    parameters:
      dataHeader.chnl_cd: {value: AI}
      dataBody.acno: {name: from_account, description: The account that pays.}
      dataBody.opp_acno: {name: to_account, description: The account that receives.}
      dataBody.trns_amt: {name: amount, description: In won.}
      dataBody.rmrk: {name: memo, description: A note for the statement.}
      dataBody.fee_exmp_yn: {hide: true}
    result: [rsp_cd, rsp_msg, dataBody.trns_no]
    risk: critical
    precheck: {tool: get_account, args: {account: args.from_account}}
    require:
      - rule: "'on_duty' in user.roles || (business_day && now.getHours() >= 9 && now.getHours() < 16)"
        else: The bank is closed. Outside 09:00 to 16:00 on business days, only the duty officer can transfer.
      - rule: "found.dataBody.mgmt_brno == user.branch"
        else: Your branch has no such account.
      - rule: "args.amount <= found.dataBody.blnc_amt"
        else: The balance is too low.
    approval:
      line:
        - {manager: 1}
        - {roles: [dept_head], when: "args.amount > 10000000"}
        - {roles: [compliance], count: 2, when: "args.amount > 100000000"}
    cap:
      - {sum: args.amount, max: 500000000, per: user, within: day}
      - {sum: "1", max: 3, per: args.to_account, within: 1d}
    audit: [dataHeader.chnl_cd]
    card: "Transfer {amount:,} won from {from_account} to {to_account}"

agents:
  default:
    instructions: You help a bank's clerks look up accounts and make transfers.
    tools: [get_account, list_transfers, transfer]
