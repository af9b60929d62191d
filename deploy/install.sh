#!/bin/sh
# Installs the bundle that this file is in, without a network: sh install.sh FOLDER
set -eu
target=${1:?name the folder to install into}
bundle=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}

"$python" -c 'import sys; sys.exit(not sys.version.startswith("@PYTHON@."))' || {
    echo "This bundle is for Python @PYTHON@. Set PYTHON to that interpreter." >&2
    exit 2
}
(cd "$bundle" && sha256sum --check --quiet SHA256SUMS)
echo "The files match SHA256SUMS, whose own hash is $(sha256sum <"$bundle/SHA256SUMS" | cut -c-64)."

"$python" -m venv "$target"
"$target/bin/python" -m pip --isolated install --quiet --disable-pip-version-check --no-index \
    --find-links "$bundle/wheels" --require-hashes --requirement "$bundle/requirements.txt"

echo "Installed $target/bin/mapae."
if [ -d "$bundle/models" ]; then
    echo "For the bundled model:  export HF_HUB_OFFLINE=1 HF_HUB_CACHE='$bundle/models'"
fi
