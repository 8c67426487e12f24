#!/usr/bin/env bash
# Builds, tests and times the CUDA path offline, and leaves JSON in the folder given.
# Every step runs even if an earlier one failed, as time on a GPU is scarce.
set -u
out=$1
python=${PYTHON:-python3}
device=${DEVICE:-cuda}
work=build/gpu-check
export PYTHONSAFEPATH=1 PYTHONPATH=$PWD/$work/site:$PWD/$work/tools${PYTHONPATH:+:$PYTHONPATH}
export PATH=$PWD/$work/tools/bin:$PATH

install() {
  "$python" -m pip install -q --no-index --no-build-isolation --no-deps --target "$@"
}
rm -rf $work/site $work/tools
[ -z "${WHEELS:-}" ] || install $work/tools "$WHEELS"/*.whl || exit 1
install $work/site -Cbuild-dir=$work/objects . || exit 1
"$python" -c "import sys, torch; sys.exit(0 if '$device' == 'cpu' or torch.cuda.is_available() \
  else 'error: torch finds no CUDA GPU')" || exit 1
rm -rf $work/run
mkdir -p "$out"

failed=0
summary=
step() {
  local name=$1 file=$2 start=$SECONDS code=0
  shift 2
  "$python" -m "$@" >"$out/$file" || { code=$? failed=1; }
  echo "$name: exit $code after $((SECONDS - start)) s"
  summary+="${summary:+, }\"$name\": {\"exit\": $code, \"seconds\": $((SECONDS - start))}"
  echo "{$summary}" >"$out/summary.json"
}
report() { step "$1" "$1.json" segtool "${@:2}" --json --device "$device"; }

step info info.json segtool info --json
step tests tests.log pytest -q tests/ops tests/training/test_feed.py -k "cuda or feed" --hypothesis-profile brief
for dtype in float32 bfloat16; do
  report "ops-$dtype" bench ops --dtype $dtype --compile ${OPS_SHAPE:---batch 8 --channels 64 --size 512x512}
done
report train train sample_images --out $work/run --minutes 0.25 --timings
report reconstruct reconstruct sample_images --model $work/run --out $work/run/pictures
report layers bench layers --config segnet-basic --vs torch
exit $failed
