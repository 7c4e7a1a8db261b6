#!/usr/bin/env bash
# Eight GPUs on any hosts work on one study. Submit it again after a preemption or a timeout, and it resumes.
#
#   export STORAGE=postgresql://USER@HOST/DATABASE    # the password goes in ~/.pgpass
#   sbatch examples/slurm_array.sh /path/to/data
#
#SBATCH --job-name=aoa-tune
#SBATCH --array=1-8
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60

# `exec` lets the signal reach aoa-tune, which saves its trials and stops.
exec aoa-tune --study unet --data "${1:?pass the data directory}" --trials 200 --storage "${STORAGE:?}" --out runs/unet
