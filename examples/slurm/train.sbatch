#!/bin/bash
# Runs a tailwise command on every GPU of the job, by torchrun:
#     sbatch examples/slurm/train.sbatch train --pool /shared/pool --recipe dynamics --out /shared/run
# Submitted again, also on another number of nodes, it goes on from its last checkpoint.
#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --gpus-per-node=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
    --rdzv-endpoint "$(hostname):$((20000 + SLURM_JOB_ID % 10000))" \
    -m tailwise "$@"
