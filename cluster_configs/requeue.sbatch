#!/bin/bash
# A fit that outlasts its time limit: warned a minute ahead, it saves its work and queues again.
#
#   sbatch cluster_configs/requeue.sbatch cells.zarr -k 8 -o model.json --checkpoint checkpoints
#
# The arguments are those of "daskmix fit". Every node must see the checkpoint folder.
#SBATCH --job-name=daskmix-fit
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=02:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

most_restarts=20
if [[ " $* " != *" --checkpoint"[\ =]* ]]; then
    echo "give --checkpoint FOLDER, or every restart would begin again" >&2
    exit 2
fi

daskmix fit "$@" &
fit=$!
trap 'warned=1; kill -USR1 $fit' USR1
trap 'kill -TERM $fit' TERM
while kill -0 $fit 2>/dev/null; do wait $fit; done  # a signal cuts a wait short
wait $fit
status=$?

if [[ $warned ]] && ((status > 128 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
