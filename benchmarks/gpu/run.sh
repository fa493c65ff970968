#!/usr/bin/env bash
# Runs the GPU checks from a checkout, with the wheels of wheels.sh and no network. Each result is
# written to DIR/gpu.txt as it comes, and whatever is still running after 9.5 minutes is stopped.
# Usage: benchmarks/gpu/run.sh DIR [SIZE...]
set -uo pipefail
mkdir -p "${1:?give the folder for the results}"
log=$(realpath "$1")/gpu.txt
shift
sizes=${*:-270m 1b 4b}
cd "$(dirname "$0")/../.."
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site" .whl/*.whl || exit
export PYTHONPATH=$PWD:$site HF_HUB_OFFLINE=1 TRANSFORMERS_VERBOSITY=error HF_HUB_DISABLE_PROGRESS_BARS=1

status=0
part() {
    if ((SECONDS < 560)) && timeout $((570 - SECONDS)) python3 "$@" 2>&1 | tee -a "$log"; then
        return
    fi
    echo "FAILED or out of time: $*" | tee -a "$log"
    status=1
}
part -m pytest -q -m gpu -p no:cacheprovider
# shellcheck disable=SC2086
for name in teach probe finetune; do
    part benchmarks/gpu/checks.py --parts "$name" --sizes $sizes
done
exit $status
