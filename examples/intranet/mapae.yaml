# An agent at an old intranet that has no API. It needs mapae[browser] and Chromium.
#
#   python examples/intranet/app.py &
#   mapae chat -c examples/intranet/mapae.yaml
#   > 고객 C-1001에게 50,000원을 이체해 줘. 적요는 수수료 환급.

models:
  default: {url: "http://127.0.0.1:8000/v1", name: Qwen/Qwen3-VL-30B-A3B-Instruct, vision: true}
  # Without `vision`, the model works from the accessibility tree.

users:
  kim: {roles: [teller]}
default_user: kim

sources:
  intranet:
    screen:
      browser: http://127.0.0.1:8800/
      safe_paths: [/search]             # this form changes nothing, so nobody is asked

agents:
  default:
    instructions: You operate the bank's intranet. Look first, then act once in each reply.
    sources: [intranet]
