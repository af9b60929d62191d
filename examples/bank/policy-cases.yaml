# mapae policy test policy-cases.yaml
cases:
  - &transfer
    name: a small transfer goes to the clerk's manager
    user: kim
    at: 2027-01-04T10:00
    tool: transfer
    arguments: &small {from_account: 110-123-456789, to_account: 220-345-678901, amount: 10000000}
    found: &account {rsp_cd: "0000", dataBody: {mgmt_brno: "0101", blnc_amt: 900000000}}
    expect: approval
    line: [lee]

  - <<: *transfer
    name: above 10 million it also goes to the department head
    arguments: {<<: *small, amount: 10000001}
    line: [lee, dept_head]

  - <<: *transfer
    name: above 100 million it also goes to two compliance officers
    arguments: {<<: *small, amount: 100000001}
    line: [lee, dept_head, {roles: [compliance], count: 2}]

  - <<: *transfer
    name: the duty officer may transfer on a holiday night, with the same line
    user: yoon
    at: 2027-01-01T23:00

  - &denied
    <<: *transfer
    name: the bank closes at 16:00
    at: 2027-01-04T16:00
    expect: denied
    line: null
    rule: require.0

  - {<<: *denied, name: the bank opens at 09:00, at: 2027-01-04T08:59}
  - {<<: *denied, name: a public holiday is closed, at: 2027-01-01T10:00}
  - {<<: *denied, name: the bank's own closing day is closed, at: 2027-05-03T10:00}

  - &refused
    <<: *denied
    name: another branch's account is refused
    at: 2027-01-04T10:00
    found: {rsp_cd: "0000", dataBody: {mgmt_brno: "0202", blnc_amt: 900000000}}
    rule: require.1

  - <<: *refused
    name: the balance must cover the amount
    found: {rsp_cd: "0000", dataBody: {mgmt_brno: "0101", blnc_amt: 9999999}}
    rule: require.2

  - <<: *refused
    name: a clerk may send 500 million a day
    found: *account
    earlier: &large [{at: 2027-01-04T09:30, arguments: {<<: *small, amount: 490000001}}]
    rule: cap.0

  - <<: *transfer
    name: the daily limit starts again the next day
    at: 2027-01-05T09:00
    earlier: *large

  - <<: *refused
    name: an account may receive three transfers in 24 hours, from any clerk
    found: *account
    earlier:
      - {user: yoon, at: 2027-01-03T20:00, arguments: *small}
      - {user: yoon, at: 2027-01-03T21:00, arguments: *small}
      - {at: 2027-01-04T09:30, arguments: *small}
    rule: cap.1

  - <<: *refused
    name: only clerks may transfer
    user: park
    found: *account
    rule: roles

  - name: the model cannot name another operator
    user: kim
    tool: transfer
    arguments: {<<: *small, dataHeader: {oprt_id: lee}}
    expect: invalid

  - {name: a clerk may look up an account, tool: get_account, arguments: {account: 110-123-456789}, expect: runs}
  - {name: a clerk may list transfers, tool: list_transfers, arguments: {account: 110-123-456789}, expect: runs}
