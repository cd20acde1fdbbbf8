#!/usr/bin/env bash
# demo.sh BIN MODEL PROMPT: starts a private dynd, streams one answer from it, and stops it.
set -euo pipefail
bin=$1 model=$2 prompt=$3

folder=$(mktemp -d)
export DYN_SOCKET=$folder/dyn.sock
"$bin/dynd" --model "$model" &
daemon=$!
trap 'kill $daemon 2>/dev/null; wait; rm -rf "$folder"' EXIT
set +e

until "$bin/dyn" status >/dev/null 2>&1; do
  kill -0 $daemon 2>/dev/null || exit 1
  sleep 0.05
done
printf '\n> %s\n\n' "$prompt"
"$bin/dyn" run --temperature 0 --max-tokens 256 -- "$prompt"
