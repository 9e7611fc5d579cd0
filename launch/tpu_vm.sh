#!/usr/bin/env bash
# Copies this checkout to every host of an existing Cloud TPU, installs it, and runs cardie there.
#
#   launch/tpu_vm.sh TPU_NAME [--dry-run] [OPTION ...] -- CARDIE_ARGUMENT ...
#
# Options go to `gcloud compute tpus tpu-vm scp` and `ssh`, such as --zone=us-east5-b.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

tpu=${options[0]}
[[ $tpu == [!-]* ]] || fail "Name the TPU first, as in launch/tpu_vm.sh my-tpu -- --config=audit."

on_every_host() {
  run gcloud compute tpus tpu-vm "$@" --worker=all "${options[@]:1}"
}

archive=$(mktemp)
trap 'rm -f "$archive"' EXIT
run tar -czf "$archive" -C "$root" --exclude=__pycache__ \
  README.md constraints.txt pyproject.toml setup.py cardie_jax configs launch
on_every_host scp "$archive" "$tpu:cardie.tar.gz"
# Installing is a step of its own, so that no host starts the job while another cannot.
on_every_host ssh "$tpu" \
  --command='mkdir -p cardie && cd cardie && tar -xzf ../cardie.tar.gz && bash launch/install.sh tpu'
on_every_host ssh "$tpu" \
  --command="cd cardie && $(quote .venv/bin/cardie --distributed "${cardie_args[@]}")"
