#!/bin/bash
# A job with one task for each GPU, on nodes that run fr-exporter.service: sbatch task-per-gpu.sbatch train.py ARGUMENTS...
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20002 + SLURM_JOB_ID % 3000 * 3)) WORLD_SIZE=$SLURM_NTASKS
export FR_EXPORTER_TRAINING_JOB=$SLURM_JOB_NAME
export FR_EXPORTER_ATTEMPT=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
export FR_EXPORTER_STATS_DIR=/dev/shm/fr-exporter

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" fr-exporter run -- \
    sh -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec python "$@"' python "$@"
