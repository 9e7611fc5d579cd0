#!/usr/bin/env bash
# Submits cardie to Slurm, a process per task. A requeued job resumes.
#
#   launch/slurm.sh [--dry-run] [OPTION ...] -- CARDIE_ARGUMENT ...
#
# Options go to sbatch, such as --nodes=2 --ntasks-per-node=4 --gpus-per-node=4.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

refuse_overwrite
cardie=$(PATH=$PATH:$root/.venv/bin command -v cardie) ||
  fail "cardie is not installed: activate its environment, or run launch/install.sh cuda."

run sbatch "${options[@]}" "$root/launch/slurm.sbatch" "$cardie" --distributed "${cardie_args[@]}"
