# One task, by every pattern.
#
#   mapae run "What were the March sales of Seoul plus Busan?" --agent plan_execute
#   mapae graph --agent graph
models:
  default: {local: Qwen/Qwen3-4B-GGUF}

sources:
  sales: {python: tools.py}

agents:
  default:
    description: Sales figures and sums.
    tools: [get_sales, calculate]
  plan_execute:
    pattern: plan_execute
    tools: [get_sales, calculate]
  decompose:
    pattern: decompose
    depth: 1
    tools: [get_sales, calculate]
  reflect:
    pattern: reflect
    revisions: 1
    tools: [get_sales, calculate]
    criteria: [The answer gives one total that follows from the evidence.]
  graph:
    graph: flow.py:classic
    instructions: You look up sales and add them up.
    tools: [get_sales, calculate]
  router:
    pattern: router
    agents: [default, clock]
  handoff:
    instructions: You are the front desk. Hand each request to whoever it is for.
    handoffs: [default, clock]
  sequence:
    pattern: sequence
    agents: [seoul, busan, adder]
  parallel:
    pattern: parallel
    agents: [seoul, busan]

  clock: {description: The date and time., tools: [get_current_time]}
  seoul: {instructions: Report the sales of Seoul only., tools: [get_sales]}
  busan: {instructions: Report the sales of Busan only., tools: [get_sales]}
  adder: {instructions: Add up the figures that were found., tools: [calculate]}
