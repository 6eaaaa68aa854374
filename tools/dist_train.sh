#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG GPUS [train's options]
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2s/^# //p' "$0" >&2; exit 2; }
exec "$(dirname "$0")/torchrun.sh" "$2" train "$1" "${@:3}"
