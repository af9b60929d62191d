# PostgreSQL, Temporal and Compose. tests/support/databases.py starts the first two, on free ports.
cluster="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/cluster"
[ -x "$cluster/temporal/bin/temporal" ] || command -v temporal >/dev/null ||
    micromamba create -q -y -c conda-forge -p "$cluster/temporal" temporalio-cli
[ -x "$cluster/postgres/bin/initdb" ] || compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null ||
    if [ "$(id -u)" = 0 ]; then  # it runs as nobody, who cannot reach root's cache
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq postgresql
    else
        micromamba create -q -y -c conda-forge -p "$cluster/postgres" postgresql
    fi
[ -d "$cluster/compose/conda-meta" ] ||
    micromamba create -q -y -c conda-forge -p "$cluster/compose" docker-compose
export PATH="$PATH:$cluster/temporal/bin:$cluster/postgres/bin:$cluster/compose/bin"
