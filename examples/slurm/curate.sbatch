#!/bin/bash
# Starts Ray on each node of the job, and runs `tailwise curate` with this script's arguments:
#     sbatch examples/slurm/curate.sbatch 's3://bucket/shards' --pool /shared/pool --clean
# A job that runs out of time goes on from there when it is submitted again.
#SBATCH --job-name=curate
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --gpus-per-node=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
set -euo pipefail

# Without a token, whoever reaches Ray's ports can run code as you.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_worker_niceness=0  # at Ray's own 15, any busy process would starve the workers
head=$(hostname)
port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --block --num-cpus "$SLURM_CPUS_PER_TASK")

srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
    "${start[@]}" --head --port "$port" --include-dashboard=false &
until ray health-check --address "$head:$port" 2>/dev/null; do
    kill -0 $!  # ends the job if the head has failed
    sleep 2
done
if ((SLURM_NNODES > 1)); then
    srun --nodes=$((SLURM_NNODES - 1)) --ntasks=$((SLURM_NNODES - 1)) --no-kill \
        --exclude="$SLURMD_NODENAME" "${start[@]}" --address "$head:$port" &
fi

tailwise curate "$@" --ray-address "$head:$port"
