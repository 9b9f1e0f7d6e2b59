#!/usr/bin/env bash
# Builds the fuzzers with clang, ASan and UBSan, and runs them side by side. Each keeps its corpus,
# its log and any input that fails in build-fuzz/TARGET.
#
# Usage: tests/fuzz/run.sh [SECONDS]
set -euo pipefail

seconds=${1:-600}
if [[ $# -gt 1 || ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 [SECONDS]" >&2
  exit 2
fi
root=$(cd "$(dirname "$0")/../.." && pwd)
"$root/sdk/dependencies.sh" tests fuzz
mkdir -p "$root/build-fuzz"
cd "$root/build-fuzz"
python3 -B "$root/tests/fuzz/seeds.py"

src=$root/framework/src
fuzz() {
  local target=$1
  shift
  cd "$target"
  clang++ -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined \
    -fno-sanitize-recover=all -I"$root/framework/include" -I"$src" -I"$root/sdk/examples" \
    "$root/tests/fuzz/${target}_fuzz.cpp" "$@" -o fuzzer
  if ./fuzzer corpus -max_total_time="$seconds" -max_len=4096 -timeout=10 -malloc_limit_mb=100 2>log; then
    echo "$target: $(grep DONE log)"
  else
    tail -n 40 log
    echo "$target: failed; the input and the log are in $PWD"
    return 1
  fi
}

started=()
fuzz selector "$src"/config/selector.cpp "$src"/core/{process,text}.cpp &
started+=($!)
fuzz size "$src"/config/size.cpp "$src"/core/text.cpp &
started+=($!)
fuzz config "$src"/config/{selector,settings,size,source_text,toml_reader}.cpp "$src"/core/{process,text}.cpp &
started+=($!)
fuzz dataset "$root/sdk/examples/fashion/dataset.cpp" -lz &
started+=($!)
fuzz program -I"$root/sdk/include" &
started+=($!)

status=0
for job in "${started[@]}"; do wait "$job" || status=1; done
exit $status
