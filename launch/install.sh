#!/usr/bin/env bash
# Installs this checkout into its .venv, with object storage and an accelerator's packages.
#
#   launch/install.sh cuda|tpu

set -euo pipefail
accelerator=${1:?name the accelerator: cuda or tpu}
cd "$(dirname "$0")/.."

# A cloud image's own Python may be too old, and uv fetches the one in .python-version.
if ! command -v uv > /dev/null; then
  [[ -x .venv-uv/bin/uv ]] || python3 -m pip install --quiet --target=.venv-uv uv
  PATH=$PWD/.venv-uv/bin:$PATH
fi
[[ -x .venv/bin/python ]] || uv venv --seed .venv
uv pip install --python=.venv --constraint=constraints.txt --editable ".[$accelerator,gcs,s3]"
