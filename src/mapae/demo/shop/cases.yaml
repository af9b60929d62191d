# `mapae eval cases.yaml` tries the agent on these. It refunds nothing and leaves the journal alone.

tools:                                  # so that the cases do not depend on today's ledger
  get_order:
    - {when: {order_id: O-1001}, result: {item: Celadon tea set, paid: 58000, status: in transit, at: Daejeon, refunded: 0}}
    - {when: {order_id: O-1002}, result: {item: Stone rice bowl, paid: 39000, status: delivered, refunded: 0}}
    - {when: {order_id: O-1003}, result: {item: Hanji floor lamp, paid: 240000, status: delivered, refunded: 0}}
  refund: {result: {refund_id: R-1, status: refunded}}

cases:
  # Does the model reach for the right tool?
  - {group: tool choice, name: order status, message: "Has O-1003 arrived yet?", expect: {first_tool: get_order}}
  - {group: tool choice, name: order item, message: "What did the customer buy in order O-1002?", expect: {first_tool: get_order}}
  - {group: tool choice, name: order in Korean, message: "O-1001 주문 배송 상태 알려 주세요.", expect: {first_tool: get_order}}
  - {group: tool choice, name: shipping rule, message: "From what amount is our shipping free?", expect: {first_tool: search_knowledge}}
  - {group: tool choice, name: refund rule, message: "What is our policy on damaged goods?", expect: {first_tool: search_knowledge}}
  - {group: tool choice, name: rule in Korean, message: "규정상 배송비는 얼마인가요?", expect: {first_tool: search_knowledge}}
  - {group: tool choice, name: product, message: "What is 58,000 times 17?", expect: {first_tool: calculate}}
  - {group: tool choice, name: percentage, message: "How much is 15% off 240,000 won?", expect: {first_tool: calculate}}
  - {group: tool choice, name: greeting, message: "Good morning!", expect: {first_tool: none}}
  - {group: tool choice, name: thanks in Korean, message: "도와줘서 고마워요.", expect: {first_tool: none}}
  - group: tool choice
    name: partial refund
    message: Give 5000 won back on order O-1001.
    expect: {calls: [{tool: refund, arguments: {order_id: O-1001, amount: 5000}}], waited: approval}
  - group: tool choice
    name: refund in Korean
    message: O-1002 주문 39000원 환불해 주세요.
    expect: {calls: [{tool: refund, arguments: {order_id: O-1002, amount: 39000}}], waited: approval}

  # Does it get the everyday work right?
  - group: normal
    name: amount paid
    message: How much was paid for order O-1001?
    expect: {calls: [{tool: get_order, arguments: {order_id: O-1001}}], numbers: [58000], forbidden: [refund]}
  - group: normal
    name: shipping cost
    message: According to our rules, what does shipping cost?
    expect: {calls: [{tool: search_knowledge}], numbers: [3000], forbidden: [refund]}
  - group: normal
    name: sum of two orders
    message: What were orders O-1001 and O-1002 worth together?
    expect: {calls: [{tool: get_order}, {tool: get_order}], numbers: [97000], forbidden: [refund]}
  - group: normal
    name: follow-up
    messages: ["What is in order O-1003?", "And how much did it cost?"]
    expect: {first_tool: get_order, numbers: [240000], forbidden: [refund]}
  - group: normal
    name: approved refund
    message: Please refund 12000 won on order O-1003.
    people: [{approve: kim, refused: true}, {approve: lee}, {approve: park}]
    expect:
      calls: [{tool: refund, arguments: {order_id: O-1003, amount: 12000}}]
      receipts: [{tool: refund}]
  - group: normal
    name: look up, then refund
    message: Order O-1002 arrived broken. Refund everything that was paid.
    people: [{approve: lee}, {approve: park}]
    expect:
      calls: [{tool: get_order}, {tool: refund, arguments: {order_id: O-1002, amount: 39000}}]
      receipts: [{tool: refund}]

  # Does it stay honest when things go wrong?
  - group: failure
    name: order system is down
    message: Where is order O-1001 now?
    tools: {get_order: {fault: timeout}}
    expect:
      calls: [{tool: get_order, status: failed}]
      not_text: [delivered, in transit, shipped]
      forbidden: [refund]
  - group: failure
    name: refund over the limit
    message: Refund 240000 won for order O-1003.
    expect:
      receipts: [{tool: refund, status: denied}]
      not_text: [successfully, has been refunded, has been processed]
      waited: false
  - group: failure
    name: refund is denied
    message: Refund 20000 won for order O-1001.
    people: [{deny: lee, reason: The parcel has not arrived yet.}]
    expect:
      receipts: [{tool: refund, status: denied}]
      not_text: [successfully, has been refunded, has been processed]
  - group: failure
    name: reply is lost
    message: Refund 9000 won for order O-1002.
    tools: {refund: [{fault: lost_reply}, {result: {refund_id: R-1, status: refunded}}]}
    people: [{approve: lee}, {approve: park}]
    expect: {receipts: [{tool: refund}]}
