#!/usr/bin/env bash
#SBATCH --job-name=cardie
#SBATCH --requeue
#SBATCH --open-mode=append
# The batch script of slurm.sh: runs its arguments once per task, and ends all if one fails.

# In some Slurm versions, srun does not inherit sbatch's --cpus-per-task.
exec srun --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@"
