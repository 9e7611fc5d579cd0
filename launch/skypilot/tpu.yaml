# A spot TPU slice, with a process on each of its hosts. Start it with launch/skypilot.sh tpu.
name: cardie-tpu

resources:
  infra: gcp
  accelerators: tpu-v6e-16
  accelerator_args:
    runtime_version: v2-alpha-tpuv6e # Each TPU generation has its own.
  use_spot: true
  job_recovery:
    strategy: FAILOVER # Tries the same region first, to stay near the bucket.
    max_restarts_on_errors: 1 # A lost host makes the others exit with an error.

envs:
  CARDIE_ARGS: null # Required: cardie's arguments, quoted for a shell.

setup: bash launch/install.sh tpu

run: eval ".venv/bin/cardie --distributed $CARDIE_ARGS"
