#!/bin/bash
# A torchrun job with a page and a verdict of its own: sbatch job.sbatch train.py ARGUMENTS...
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64

# Three ports that follow from the job's id, so that jobs can share a node.
port=$((20000 + SLURM_JOB_ID % 3000 * 3))
page_port=$((port + 1))
rendezvous_port=$((port + 2))
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# Without this password, nobody else can read the job's exporters or pose as one.
FR_EXPORTER_WEB_PASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export FR_EXPORTER_WEB_PASSWORD FR_EXPORTER_WEB_PRIVATE_METRICS=true

# The hub polls the exporter on each node, and writes its verdicts to this job's log.
fr-exporter serve --sidecars "$SLURM_JOB_NODELIST:$port" --sidecars.verify --web.listen-address ":$page_port" &
hub=$!
(sleep 3 && kill -0 $hub && echo "This job's page is http://me:$FR_EXPORTER_WEB_PASSWORD@$SLURMD_NODENAME:$page_port/") &

export FR_EXPORTER_TRAINING_JOB=$SLURM_JOB_NAME
export FR_EXPORTER_ATTEMPT=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
export FR_EXPORTER_STATS_DIR=/dev/shm/fr-exporter-job-$SLURM_JOB_ID
export FR_EXPORTER_WEB_LISTEN_ADDRESS=:$port
export FR_EXPORTER_LOG_LEVEL=error # each node sees only a part of the job

# Some releases of Slurm do not hand --cpus-per-task on to srun, which would leave all of a node's ranks on one CPU.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" fr-exporter run --serve -- \
    torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --rdzv-backend c10d --rdzv-endpoint "$head:$rendezvous_port" --rdzv-id "$SLURM_JOB_ID" "$@"
