#!/usr/bin/env bash
# Usage: [GPUS=8] [GPUS_PER_NODE=8] tools/slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [train's options]
set -euo pipefail
[ $# -ge 4 ] || { sed -n '2s/^# //p' "$0" >&2; exit 2; }
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
((GPUS % GPUS_PER_NODE == 0)) || { echo "GPUS must be a multiple of GPUS_PER_NODE." >&2; exit 2; }
export NNODES=$((GPUS / GPUS_PER_NODE))
read -ra srun_args <<<"${SRUN_ARGS:-}"

# One task per node, and torchrun starts that node's processes. The quoted part runs on the node.
exec srun --partition="$1" --job-name="$2" --nodes="$NNODES" --ntasks-per-node=1 \
    --gres="gpu:$GPUS_PER_NODE" --cpus-per-task="$((${CPUS_PER_TASK:-5} * GPUS_PER_NODE))" \
    --kill-on-bad-exit=1 ${srun_args[@]+"${srun_args[@]}"} \
    bash -c 'NODE_RANK=$SLURM_NODEID MASTER_ADDR=$(scontrol show hostnames "$SLURM_NODELIST" | head -n 1) exec "$@"' \
    bash "$(cd "$(dirname "$0")" && pwd)/dist_train.sh" "$3" "$GPUS_PER_NODE" --work-dir "$4" "${@:5}"
