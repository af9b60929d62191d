# The project that wrote the databases beside it. Changing it would void their waiting approvals.
models:
  default: {url: "http://127.0.0.1:9/v1", name: scripted}
users:
  kim: {tenant: seoul}
  lee: {roles: [approver], tenant: seoul}
  park: {roles: [approver], tenant: seoul}
sources:
  bank: {python: tools.py}
tools:
  transfer:
    risk: critical
    approval: {expires: 200y}
    cap: {sum: args.amount, max: 100000}
agents:
  default: {tools: [transfer, remember, recall]}
