# One spot GPU machine, on any cloud. Start it with launch/skypilot.sh gpu.
name: cardie-gpu

resources:
  accelerators: L4:1
  cpus: 8+ # Images are decoded on the CPU.
  use_spot: true
  job_recovery:
    strategy: FAILOVER # Tries the same region first, to stay near the bucket.

envs:
  CARDIE_ARGS: null # Required: cardie's arguments, quoted for a shell.

setup: bash launch/install.sh cuda

run: eval ".venv/bin/cardie $CARDIE_ARGS"
