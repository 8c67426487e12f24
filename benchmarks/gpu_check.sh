#!/usr/bin/env bash
# Builds, tests and times the CUDA path offline, and leaves its results in the folder given.
# Every step runs even if an earlier one failed, as time on a GPU is scarce.
set -u
out=$1
python=${PYTHON:-python3}
work=build/gpu-check
export PYTHONSAFEPATH=1 PYTHONPATH=$PWD/$work/site:$PWD/$work/tools:$PWD/benchmarks${PYTHONPATH:+:$PYTHONPATH}
export PATH=$PWD/$work/tools/bin:$PATH

install() {
  "$python" -m pip install -q --no-index --no-build-isolation --no-deps --target "$@"
}
rm -rf $work/site $work/tools
[ -z "${WHEELS:-}" ] || install $work/tools "$WHEELS"/*.whl || exit 1
install $work/site -Cbuild-dir=$work/objects . || exit 1
"$python" -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() \
  else 'error: torch finds no CUDA GPU')" || exit 1
rm -rf $work/commands
mkdir -p "$out"

failed=0
summary=
step() {
  local name=$1 file=$2 start=$SECONDS code=0
  shift 2
  "$python" "$@" >"$out/$file" || { code=$? failed=1; }
  echo "$name: exit $code after $((SECONDS - start)) s"
  summary+="${summary:+, }\"$name\": {\"exit\": $code, \"seconds\": $((SECONDS - start))}"
  echo "{$summary}" >"$out/summary.json"
}

OMP_NUM_THREADS=1 step tests tests.log -m pytest -q -n auto --maxprocesses 14 --hypothesis-profile brief \
  -k "cuda and not kernel_compiles and not each_card or device_steps or runner or samplers or test_tensors"
step targets targets.txt benchmarks/gpu_targets.py "$out/targets.json"
step commands commands.txt benchmarks/gpu_commands.py $work/commands
step convolutions convolutions.txt benchmarks/gpu_layers.py
step layers layers.txt -m segtool bench layers --config denoise --batch 32 --detail --seconds 1
for dtype in float32 bfloat16; do
  step "ops-$dtype" "ops-$dtype.txt" -m segtool bench ops --dtype $dtype --batch 8 --channels 64 \
    --size 512x512 --seconds 0.05
done
step accelerate accelerate.txt benchmarks/accelerate.py segnet-32 unet-32 vgg16_bn resnet18
cat "$out/targets.txt" "$out/commands.txt"
exit $failed
