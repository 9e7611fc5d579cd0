#!/usr/bin/env bash
# Runs cardie as a SkyPilot managed job on spot machines, resuming it after each preemption.
#
#   launch/skypilot.sh gpu|tpu [--dry-run] [OPTION ...] -- CARDIE_ARGUMENT ...
#
# Options go to `sky jobs launch`, such as --gpus=A100:4 or --no-use-spot.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

task=$root/launch/skypilot/${options[0]}.yaml
[[ -f $task ]] || fail "Name a task in launch/skypilot/ first: gpu or tpu."
refuse_overwrite
args=$(quote "${cardie_args[@]}")
bucket_workdir="--workdir[= ]'?(gs|s3)://"
[[ $args =~ $bucket_workdir ]] ||
  fail "The machine's disk goes with the job: set --workdir=gs://... or s3://... after --."

run sky jobs launch "$task" --workdir="$root" --env="CARDIE_ARGS=$args" "${options[@]:1}"
