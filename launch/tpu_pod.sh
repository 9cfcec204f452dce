#!/usr/bin/env bash
# Runs a jaxmem command on every host of a Cloud TPU pod, each of which has jaxmem installed.
#
#   TPU_NAME=pod ZONE=us-east5-b launch/tpu_pod.sh score --model=EleutherAI/pythia-12b \
#       --data=gs://bucket/enron.jsonl --out=gs://bucket/runs/enron
#
# The hosts share no disk, so --out must be a bucket. After a preemption, run this again.
set -euo pipefail
: "${1:?usage: TPU_NAME=... ZONE=... launch/tpu_pod.sh COMMAND [flags]}"
: "${TPU_NAME:?must name the pod}" "${ZONE:?must name its zone}"

# The hosts' shell reads the command again, so each word is quoted for it.
command=$(printf '%q ' "${JAXMEM:-jaxmem}" "$@" --distributed)

# pip puts a user's programs in ~/.local/bin, which ssh leaves off the path.
exec gcloud compute tpus tpu-vm ssh "$TPU_NAME" --zone="$ZONE" --worker=all \
    --command="PATH=\"\$PATH:\$HOME/.local/bin\" $command"
