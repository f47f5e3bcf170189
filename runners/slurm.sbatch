#!/usr/bin/env bash
# UNTRIED: written from the SLURM and Dask manuals, and never run on a real cluster.
# Usage: sbatch runners/slurm.sbatch adaptive --corpus mir-qbsh --distractors essen
# Every node needs the same qbsh-eval, with the cluster extra, on its PATH. Only this one needs data.
#SBATCH --job-name=qbsh-eval
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
set -euo pipefail

# Whoever can reach this port can run code as you: use it only on a private network.
address="tcp://$(hostname):8786"
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
dask scheduler --host "$address" --no-dashboard &
srun dask worker "$address" --nworkers "$SLURM_CPUS_PER_TASK" --nthreads 1 --no-dashboard &

qbsh-eval run "$@" --scheduler "$address"
