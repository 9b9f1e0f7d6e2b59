#!/usr/bin/env bash
# Unpacks an archive of tests/gpu/pack.sh on a GPU host, and runs every step, going on after a
# failure. It prints each step's end, and keeps all output in RESULTS_FOLDER/gpu.log.
#
# Usage: tests/gpu/run.sh ARCHIVE.tar.xz RESULTS_FOLDER [STEP...]
# Steps, all by default: conformance tensor_cores tests sanitizer example benchmarks pytorch, and for
# an archive with the hosts, llama_cpp and torch_device.
#
# With BACKPLANE_REHEARSE=FOLDER it rehearses on the stand-in libraries in that folder.
set -uo pipefail

if (($# < 2)); then
  echo "usage: $0 ARCHIVE.tar.xz RESULTS_FOLDER [STEP...]" >&2
  exit 2
fi
archive=$1
results=$2
shift 2
steps=("$@")
((${#steps[@]})) ||
  steps=(conformance tensor_cores tests sanitizer example benchmarks pytorch llama_cpp torch_device)
rehearsal=${BACKPLANE_REHEARSE:-}

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir -p "$results" && tar -C "$root" -xf "$archive" || exit 1
log=$results/gpu.log
bin=$root/bin
export PYTHONUNBUFFERED=1

# The host's own path may lead to its driver, so it stays. NVIDIA's libraries may exist only in
# PyTorch's wheels.
wheels=$(python3 -c '
import glob, nvidia
print(":".join(d for p in nvidia.__path__ for d in glob.glob(p + "/*/lib")))' 2>/dev/null)
export LD_LIBRARY_PATH=$root/lib${rehearsal:+:$rehearsal}${wheels:+:$wheels}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export BACKPLANE_CONFIG=$root/gpu.toml
printf 'op_fallback = "error"\n[backend.cuda]\nlibrary_path = "%s"\n' "$rehearsal" >"$BACKPLANE_CONFIG"
{ cat "$BACKPLANE_CONFIG" && echo 'tensor_cores = true'; } >"$root/tf32.toml"
{ cat "$BACKPLANE_CONFIG" && echo 'deterministic = false'; } >"$root/fastest.toml"

{
  echo "commit $(cat "$root/COMMIT")"
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null
  "$bin/backplane" devices
} 2>&1 | tee "$log"
if ! grep -q '^  cuda:0 ' "$log" || { [[ -z $rehearsal ]] && grep -q '^  cuda:0 .*simulated$' "$log"; }; then
  echo "FAILED: there is no real CUDA device" | tee -a "$log"
  exit 1
fi

failed=()
# attempt SECONDS LINES_TO_SHOW COMMAND...
attempt() {
  local limit=$1 lines=$2 start=$SECONDS status
  shift 2
  timeout --kill-after=5 "$limit" "$@" >"$root/output" 2>&1
  status=$?
  cat "$root/output" >>"$log"
  tail -n "$lines" "$root/output" | cut -c 1-400
  echo "-- $step: status $status after $((SECONDS - start)) s" | tee -a "$log"
  ((status == 0)) || failed+=("$step")
}
# conform SECONDS COMMAND...: for `backplane check`, where a fallback is only a skip. Here it fails.
conform() {
  attempt "$1" 0 "${@:2}"
  grep -E '^(FAILED |skipped |cuda:[0-9]+: |=========)' "$root/output" | tail -n 12 | cut -c 1-400
  if grep -q '^cuda:[0-9]*: .* fell back)$' "$root/output"; then failed+=("$step"); fi
}
skip() { echo "-- $step: skipped, since $1" | tee -a "$log"; }
has_hosts() { [[ -d $root/build-ggml ]] || { skip "the archive was packed without --hosts" && false; }; }

for step in "${steps[@]}"; do
  echo "== $step" | tee -a "$log"
  case $step in
    conformance) conform 240 "$bin/backplane" check cuda ${rehearsal:+--filter Memory --no-op-table} ;;
    tensor_cores)
      for part in Matmul Conv2d; do
        conform 30 "$bin/backplane" check cuda --no-op-table --config "$root/tf32.toml" \
          --filter "$part${rehearsal:+.Empty}"
      done
      ;;
    tests)
      if [[ -n $rehearsal ]]; then
        attempt 60 2 "$bin/cuda_hardware_tests" --gtest_filter='CudaNative.*:CudaOwnCode.*Run*:CudaCapturing.Replays*'
      else
        attempt 240 25 "$bin/cuda_hardware_tests" --gtest_brief=1
      fi
      ;;
    sanitizer)
      if [[ -n $rehearsal ]] || ! command -v compute-sanitizer >/dev/null; then
        skip "it needs compute-sanitizer and a real device"
        continue
      fi
      sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no --target-processes all)
      conform 400 "${sanitize[@]}" --tool memcheck "$bin/backplane" check cuda
      for part in Reduce.Large Argmax.Large Rows.Large; do
        conform 40 "${sanitize[@]}" --tool racecheck "$bin/backplane" check cuda --no-op-table \
          --filter "$part"
      done
      ;;
    example)
      attempt 30 1 "$bin/backplane-cublas"
      for model in mlp cnn; do
        train=("$bin/backplane-fashion" --device cuda --model "$model" --seed 1 --data "$root/data")
        attempt 60 3 "${train[@]}"
        attempt 60 3 env BACKPLANE_LOG=info "${train[@]}" --graph
        if grep 'call by call' "$root/output"; then failed+=("$step"); fi
      done
      ;;
    benchmarks)
      attempt 120 0 "$bin/cuda_benchmark" --benchmark_repetitions=7 \
        --benchmark_enable_random_interleaving=true --benchmark_out="$results/benchmarks.json"
      attempt 10 60 python3 "$root/benchmarks/cuda_report.py" "$results/benchmarks.json"
      ;;
    pytorch)
      if [[ -n $rehearsal ]] || ! python3 -c 'import torch' 2>/dev/null; then
        skip "it needs PyTorch and a real device"
        continue
      fi
      epochs=(python3 "$root/benchmarks/fashion.py" --program "$bin/backplane-fashion" --device cuda
        --rounds 2 --data "$root/data")
      attempt 180 12 "${epochs[@]}" --deterministic
      attempt 120 12 "${epochs[@]}" --models cnn --tf32
      ;;
    llama_cpp)
      has_hosts || continue
      [[ -z $rehearsal ]] || ln -s "$rehearsal" "$root/tests/cuda_standin"
      attempt 300 8 env BACKPLANE_BUILD="$root" PYTHONPATH="$root/tests/support:$root/gguf-py" \
        python3 -m unittest discover -v -s "$root/tests/ggml" -p '*_test.py' -k on_cuda
      ;;
    torch_device)
      has_hosts || continue
      attempt 400 3 "$root/tests/gpu/install_torch_device.sh" "$root/venv" "$root"/*.whl "$root/torch"
      check='check_all()'
      [[ -z $rehearsal ]] || check='check_training("llama")'
      attempt 240 3 env BACKPLANE_TORCH_DEVICES=cuda PYTHONPATH="$root/tests/torch" \
        "$root/venv/bin/python" -c "import torch_backplane, small_models; small_models.$check"
      # PyTorch's own CUDA backend may take any algorithm, too.
      [[ -n $rehearsal ]] || attempt 240 4 env BACKPLANE_CONFIG="$root/fastest.toml" "$root/venv/bin/python" \
        "$root/benchmarks/torch_models.py" --device cuda --models resnet bert --rounds 1 --steps 15
      ;;
    *)
      echo "there is no step \"$step\"" >&2
      failed+=("$step")
      ;;
  esac
done

if ((${#failed[@]})); then
  echo "FAILED: ${failed[*]}" | tee -a "$log"
  exit 1
fi
echo "PASSED${rehearsal:+, as a rehearsal on the stand-in}" | tee -a "$log"
