# The demo shop's rule book, behind an MCP server.
#
#   mapae run "반품은 며칠 안에 할 수 있나요?"
#   mapae run "Summarise the rules." --agent reader
models:
  default: {local: Qwen/Qwen3-4B-GGUF}

sources:
  rules: {mcp: {command: [python, server.py]}}   # the Python in which Mapae is installed

tools:
  search_rules: {risk: read}
  list_chapters: {risk: read}

agents:
  default:
    sources: [rules]
    context: [{source: rules, prompt: answer_by_the_rules}]
  reader:
    context: [{source: rules, resource: "rules://full-text"}]
