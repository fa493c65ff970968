#!/bin/bash
# One model sharded over two nodes. The working folder must be on a file system that both see.
#   sbatch configs/multi-node.sbatch
#SBATCH --job-name=entailed
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
    --rdzv-id "$SLURM_JOB_ID" --rdzv-backend c10d --rdzv-endpoint "$first:29500" \
    -m entailed run llm-composition \
    --set model.name=google/gemma-3-4b-pt --set train.shard=true
