#!/bin/bash
# A search over a Slurm allocation. Activate the Python 3.14 environment that has amr-search, then:
#
#   sbatch slurm.sbatch SPEC --data DATA --out RUN [KEY=VALUE ...]
#
# DATA, RUN and the working directory must be on storage that all nodes share.
#
#SBATCH --job-name=amr-search
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The token stays in this job's environment, and differs each time that the job starts.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
meeting=$(mktemp -d "$PWD/.amr-search-XXXXXX")
steps=()

# The nodes end when their address file goes, which lets them clean up. A signal to srun would not.
end_ray() {
    [ -s "$meeting/address" ] || kill "${steps[@]}" 2>/dev/null || true
    rm -rf "$meeting"
    wait
    steps=()
}
trap end_ray EXIT

start_node() {  # NODE --head|--join
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
        python -m cluster.node "$2" "$meeting/address" \
        --cpus "$SLURM_CPUS_PER_TASK" --gpus "${SLURM_GPUS_ON_NODE:-0}" \
        --memory-mb "${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))}" >/dev/null &
    steps+=($!)
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
start_node "${nodes[0]}" --head
until [ -s "$meeting/address" ]; do
    kill -0 "${steps[0]}" 2>/dev/null || { echo "Error: Ray's head did not start." >&2; exit 1; }
    sleep 1
done
for node in "${nodes[@]:1}"; do
    start_node "$node" --join
done
read -r address _ <"$meeting/address"
python -m cluster.wait "$address" "${#nodes[@]}"

python -m search run "$@" --address "$address" &
search=$!
out_of_time=false
trap 'out_of_time=true; kill "$search"' USR1

# A signal ends the first wait early, and the second lets the search stop cleanly.
status=0
wait "$search" || status=$?
if $out_of_time; then
    wait "$search" && exit
    end_ray
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
