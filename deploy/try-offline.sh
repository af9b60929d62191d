#!/bin/sh
# Installs a bundle and runs the demo where there is no network but loopback (Linux).
# Usage: sh deploy/try-offline.sh BUNDLE
set -eu
if [ "${2:-}" != inside ]; then
    exec unshare --net --map-root-user sh "$0" "$(cd "${1:?name the bundle}" && pwd)" inside
fi
ip link set lo up

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
bare() { env -i PATH=/usr/bin:/bin HOME="$home" TMPDIR="$home" LANG=C.UTF-8 "$@"; }

bare PYTHON="$python" sh "$1/install.sh" "$home/mapae"
bare HF_HUB_OFFLINE=1 HF_HUB_CACHE="$1/models" "$home/mapae/bin/mapae" demo </dev/null
