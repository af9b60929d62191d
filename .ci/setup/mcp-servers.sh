# The reference MCP servers, which tests/sources/test_reference_servers.py finds on the PATH.
servers="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/mcp-servers"
mkdir -p "$servers"
if ! command -v npm >/dev/null; then
    [ -x "$servers/node/bin/npm" ] || micromamba create -q -y -c conda-forge -p "$servers/node" nodejs
    PATH="$PATH:$servers/node/bin"
fi
[ -x "$servers/node_modules/.bin/mcp-server-filesystem" ] ||
    npm install --silent --no-audit --no-fund --prefix "$servers" \
        @modelcontextprotocol/server-everything@2026.8.31 \
        @modelcontextprotocol/server-filesystem@2026.8.31
[ -x "$servers/bin/mcp-server-time" ] ||
    UV_TOOL_DIR="$servers/tools" UV_TOOL_BIN_DIR="$servers/bin" uv tool install -q mcp-server-time
export PATH="$PATH:$servers/node_modules/.bin:$servers/bin"
