# A research agent: it finds a share price, reads the dividend from a file and works out the yield.
#
#   export ANTHROPIC_API_KEY=... SERPER_API_KEY=...
#   mapae run -c examples/research/mapae.yaml "What is Apple's dividend yield at today's price?"

models:
  default: {provider: anthropic, name: claude-sonnet-4-6, api_key: "${ANTHROPIC_API_KEY}"}
  # Or your own: {url: "http://127.0.0.1:8000/v1", name: Qwen/Qwen3-30B-A3B}

builtins:
  web_search: {provider: serper, api_key: "${SERPER_API_KEY}"}
  # Or your own: {provider: searxng, url: "http://127.0.0.1:8888"}
  file_read: {folder: notes}

agents:
  default:
    instructions: >
      You research shares. Find the price with web_search, and the dividend per share in
      dividends.csv. The yield is the year's dividend / price * 100. Say where each figure is from.
    tools: [web_search, file_read, calculate, get_current_time]
