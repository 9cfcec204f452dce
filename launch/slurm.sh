#!/usr/bin/env bash
# Runs a jaxmem command under Slurm, with one process for each GPU, as JAX expects there.
#
#   sbatch --nodes=2 launch/slurm.sh sweep --config=configs/book_pairs.py \
#       --config.data.books.pairs=books.csv
#
# A job that is preempted is queued again, and goes on from what it had saved.
#SBATCH --job-name=jaxmem
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
: "${1:?usage: sbatch launch/slurm.sh COMMAND [flags]}"

export JAX_PLATFORMS="${JAX_PLATFORMS:-cuda,cpu}"
export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-0.92}"

exec srun --kill-on-bad-exit=1 "${JAXMEM:-jaxmem}" "$@" --distributed
