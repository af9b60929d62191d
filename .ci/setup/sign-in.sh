# A real OpenID provider, which tests/server/test_oidc_provider.py finds on the PATH.
provider="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/oidc-provider-9.16.1"
node="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/mcp-conformance/node"  # both need Node 22
[ -x "$node/bin/npm" ] || micromamba create -q -y -c conda-forge -p "$node" "nodejs>=22"
if [ ! -x "$provider/bin/oidc-node" ]; then
    mkdir -p "$provider/bin"
    PATH="$node/bin:$PATH" npm install --silent --no-audit --no-fund --prefix "$provider" \
        oidc-provider@9.16.1
    # Node, in the folder from which a script on its input can import the provider.
    printf '#!/bin/sh\ncd "%s" && exec "%s" "$@"\n' "$provider" "$node/bin/node" \
        >"$provider/bin/oidc-node"
    chmod +x "$provider/bin/oidc-node"
fi
export PATH="$PATH:$provider/bin"
