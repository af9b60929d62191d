# The MCP conformance suite, which tests/server/test_mcp_conformance.py finds on the PATH.
# It crashes on Node 20, so it gets a Node of its own.
suite="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/mcp-conformance"
if [ ! -x "$suite/bin/conformance" ]; then
    [ -x "$suite/node/bin/npm" ] || micromamba create -q -y -c conda-forge -p "$suite/node" "nodejs>=22"
    PATH="$suite/node/bin:$PATH" npm install --silent --no-audit --no-fund --prefix "$suite" \
        @modelcontextprotocol/conformance@0.2.0-alpha.12
    mkdir -p "$suite/bin"
    printf '#!/bin/sh\nexec "%s" "%s" "$@"\n' \
        "$suite/node/bin/node" "$suite/node_modules/.bin/conformance" >"$suite/bin/conformance"
    chmod +x "$suite/bin/conformance"
fi
export PATH="$PATH:$suite/bin"
