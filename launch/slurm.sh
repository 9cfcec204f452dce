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
# With no GPU at all, JAX skips CUDA without a word.
if [[ $JAX_PLATFORMS == cuda* ]] && ! nvidia-smi -L >/dev/null; then
    echo "slurm.sh: there is no NVIDIA GPU here" >&2
    exit 1
fi
# JAX takes only three quarters of each card by default, and refuses to be given both names.
if [[ -z ${XLA_PYTHON_CLIENT_MEM_FRACTION:-} ]]; then
    export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-0.92}"
fi
# From Slurm 22.05 to 23.02, srun does not inherit --cpus-per-task, and gives each process one core.
if [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then
    export SRUN_CPUS_PER_TASK="${SRUN_CPUS_PER_TASK:-$SLURM_CPUS_PER_TASK}"
fi

exec srun --kill-on-bad-exit=1 "${JAXMEM:-jaxmem}" "$@" --distributed
