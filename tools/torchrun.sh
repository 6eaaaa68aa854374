#!/usr/bin/env bash
# Usage: tools/torchrun.sh PROCESSES COMMAND [options]
# On several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
exec "${PYTHON:-python}" -m shiftvit_mm launch --nodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" ${PORT:+--port="$PORT"} "$@"
