#!/usr/bin/env bash
# Trains on a Cloud TPU slice. Run it on your own machine. See docs/launching.md.
set -euo pipefail

usage="Usage: $0 create [GCLOUD FLAGS] | install | train ARGS... | log | stop"
fail() { echo "$1" >&2; exit 2; }
need() { [[ ${!1:-} ]] || fail "Set $1 to $2."; }

# Calls a function below in ~/mmface on every worker. Bash does the quoting, in plain ASCII.
on_workers() {
  local call
  call=$(LC_ALL=C; printf " ''%q" "$@") # The empty quotes keep an old Bash from leaving ~ bare.
  gcloud compute tpus tpu-vm ssh "$TPU_NAME" --zone="$ZONE" --worker=all \
    --command="set -e; mkdir -p ~/mmface; cd ~/mmface; $(declare -f fail lock "$1");$call"
}

# The trainer inherits this lock, so it is held for as long as the trainer lives.
lock() { exec 9>>lock; flock -n 9; }

worker_install() {
  lock || fail "This worker is busy. Stop its training first."
  rm -rf code
  mkdir code
  tar -xzf ~/mmface.tar.gz -C code
  # The image's Python is too old, so uv fetches another.
  python3 -m pip install --quiet --upgrade --target tools uv
  tools/bin/uv venv --allow-existing --python 3.12 env
  tools/bin/uv pip install --python env --constraints code/requirements.txt -e "./code[tpu,gcs]"
}

worker_train() {
  [[ -x env/bin/mmface ]] || fail "This worker has no mmface. Run the install command first."
  lock || fail "This worker is busy. Stop its training first."
  setsid env/bin/mmface train --distributed "$@" </dev/null >>train.log 2>&1 &
  echo $! >pid
  sleep 3 # Long enough for a mistyped flag to be refused.
  kill -0 $! 2>/dev/null || { tail -n 5 train.log; wait $!; }
}

worker_log() { tail -n 20 train.log; }

worker_stop() {
  lock || kill -TERM "$(cat pid)"
  flock -w 300 9 || fail "This worker is still training after five minutes."
}

[[ ${1:-} =~ ^(create|install|train|log|stop)$ ]] || fail "$usage"
action=$1
shift
need TPU_NAME "the name of the slice"
need ZONE "the zone of the slice, such as europe-west4-b"
command -v gcloud >/dev/null || fail "Install the Google Cloud CLI, which provides gcloud."

case $action:$# in
  create:*)
    need ACCELERATOR_TYPE "the kind and size of the slice, such as v5litepod-16"
    need RUNTIME_VERSION "the image for that kind of TPU, such as v2-alpha-tpuv5-lite"
    # Only the alpha command has --autocheckpoint-enabled.
    gcloud alpha compute tpus tpu-vm create "$TPU_NAME" --zone="$ZONE" \
      --accelerator-type="$ACCELERATOR_TYPE" --version="$RUNTIME_VERSION" \
      --autocheckpoint-enabled "$@"
    ;;
  install:0)
    cd "$(dirname "$0")/.."
    git ls-files --error-unmatch pyproject.toml &>/dev/null || fail "$PWD is not a Git checkout."
    archive=$(mktemp)
    trap 'rm -f "$archive"' EXIT
    git ls-files -z | while IFS= read -rd '' file; do
      [[ ! -e $file ]] || printf '%s\0' "$file"
    done | tar -czf "$archive" --null -T -
    gcloud compute tpus tpu-vm scp "$archive" "$TPU_NAME:mmface.tar.gz" --zone="$ZONE" --worker=all
    on_workers worker_install
    ;;
  train:0) fail "Give the arguments of mmface train, such as --config and --workdir." ;;
  train:* | log:0 | stop:0) on_workers "worker_$action" "$@" ;;
  *) fail "$usage" ;;
esac
