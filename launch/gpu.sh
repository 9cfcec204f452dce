#!/usr/bin/env bash
# Runs a jaxmem command on every GPU of this machine, in one process.
#
#   launch/gpu.sh sweep --config=configs/pythia_scales.py --config.data.enron=enron.jsonl
set -euo pipefail
: "${1:?usage: launch/gpu.sh COMMAND [flags]}"

# Without this, JAX falls back on the CPU when CUDA fails to start.
export JAX_PLATFORMS="${JAX_PLATFORMS:-cuda,cpu}"
# With no GPU at all, JAX skips CUDA without a word.
if [[ $JAX_PLATFORMS == cuda* ]] && ! nvidia-smi -L >/dev/null; then
    echo "gpu.sh: there is no NVIDIA GPU here" >&2
    exit 1
fi
# JAX takes only three quarters of each card by default, and refuses to be given both names.
if [[ -z ${XLA_PYTHON_CLIENT_MEM_FRACTION:-} ]]; then
    export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-0.92}"
fi

exec "${JAXMEM:-jaxmem}" "$@"
