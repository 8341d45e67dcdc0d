#!/usr/bin/env bash
# Usage: sbatch [SBATCH FLAGS] launch/slurm.sh ARGS...    See docs/launching.md.
#
# Each task must see all of its node's GPUs, since JAX picks one by SLURM_LOCALID. That rules out
# --gpus-per-task. The signal has no B: prefix, so it goes to every task and not to this shell.
#SBATCH --job-name=mmface
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

fail() { echo "$1" >&2; exit 2; }

restarts=${SLURM_RESTART_COUNT:-0}
limit=${MMFACE_REQUEUES:-20}
tasks=${SLURM_NTASKS_PER_NODE:-}
gpus=${SLURM_GPUS_ON_NODE:-$tasks}
[[ ${SLURM_JOB_ID:-} ]] || fail "Submit this script with sbatch."
(($#)) || fail "Give the arguments of mmface train, such as --config and --workdir."
command -v mmface >/dev/null || fail "Activate the environment that has mmface before sbatch."
[[ $limit =~ ^(0|[1-9][0-9]*)$ ]] || fail "MMFACE_REQUEUES must be a whole number, not $limit."
[[ $tasks == "$gpus" ]] || fail "JAX needs one task per GPU. Give sbatch --ntasks-per-node=$gpus."

# --extend adds its steps each time that it is given, so a restart leaves it out.
command=(mmface train --distributed)
while (($#)); do
  case $restarts:$1 in
    [1-9]*:--extend) shift ;;
    [1-9]*:--extend=*) ;;
    *) command+=("$1") ;;
  esac
  shift
done

# Cancelling or preempting signals this shell too, which must stay until the tasks have saved.
trap : TERM
status=0
# Some versions of srun do not inherit --cpus-per-task.
srun --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${command[@]}" || status=$?

# 143 is death by SIGTERM. A cancelled job ends in that way too, but is no longer RUNNING.
if ((status == 143)) && [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  ((restarts < limit)) || fail "The job has restarted $restarts times. Submit it again to go on."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
