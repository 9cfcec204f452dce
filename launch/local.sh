#!/usr/bin/env bash
# Runs a jaxmem command as N processes on this machine, joined over loopback as hosts would be.
#
#   launch/local.sh 2 score --model=EleutherAI/pythia-70m --data=emails.jsonl --out=runs/emails
set -euo pipefail
if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: launch/local.sh N COMMAND [flags]" >&2
    exit 2
fi
count=$1
shift

# To use GPUs, one for each process, set JAX_PLATFORMS=cuda,cpu.
export JAX_PLATFORMS="${JAX_PLATFORMS:-cpu}"
free_port='import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
port=${PORT:-$(python3 -c "$free_port")}

trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT
for ((id = 0; id < count; id++)); do
    JAX_LOCAL_DEVICE_IDS=$id "${JAXMEM:-jaxmem}" "$@" \
        --coordinator="127.0.0.1:$port" --num_processes="$count" --process_id="$id" &
    started+=($!)
done

# When one process fails, the others end by themselves.
status=0
for process in "${started[@]}"; do
    wait "$process" || status=$?
done
exit "$status"
