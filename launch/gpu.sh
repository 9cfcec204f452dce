#!/usr/bin/env bash
# Runs a jaxmem command on every GPU of this machine, in one process.
#
#   launch/gpu.sh sweep --config=configs/pythia_scales.py --config.data.enron=enron.jsonl
set -euo pipefail
: "${1:?usage: launch/gpu.sh COMMAND [flags]}"

# Without this, JAX falls back on the CPU when it finds no GPU.
export JAX_PLATFORMS="${JAX_PLATFORMS:-cuda,cpu}"
# JAX takes only three quarters of each card by default.
export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-0.92}"

exec "${JAXMEM:-jaxmem}" "$@"
