#!/usr/bin/env bash
# Everything that needs a GPU to be checked, for a machine that has one but no Rust.
# Where there is Rust too, `RITO_REQUIRE_GPU=1 cargo test --workspace` covers the tests.
#
#   tests/gpu/run.sh pack FOLDER [SHARED]  where there is Rust: builds into FOLDER. SHARED holds `cases` and
#                                          `check_cases.py`. Any kernels in $RITO_CACHE_DIR go along.
#   FOLDER/run.sh unpack                   fills FOLDER/tree, whose `built` has `rito` and `examples/timer`
#   FOLDER/run.sh check [NAME...]          where there is a GPU, cuDNN, cc, nvcc, and Python with PyTorch, ONNX Runtime,
#                                          expecttest and pytest-xdist: runs all checks, or those whose names start so
#
# Checks take turns on the GPU, so a few at a time end sooner than all at once.
# Each may take $RITO_TIMEOUT seconds. All that they print ends up in the file $RITO_LOG.
set -euo pipefail

here=$(dirname "$(realpath "$0")")

pack() {
    local folder shared=${2:+$(realpath "$2")} target=${CARGO_TARGET_DIR:-target}
    mkdir -p "$1"
    folder=$(realpath "$1")
    stage=$(mktemp -d)
    trap 'rm -r "$stage"' EXIT
    cd "$here/../.."
    git ls-files -z | xargs -0 cp --parents -t "$stage"
    mkdir -p "$stage"/{built/examples,cache}

    # Always the whole workspace, so that features agree with other builds and nothing is compiled twice.
    cargo build --workspace --release --lib --bin rito --example timer --example char_rnn --example vad
    cargo build --workspace --lib --bin host-without-dropout --example dropout --example formulas --example kernels
    local file package artifacts
    artifacts=$(cargo test --workspace --lib --no-run --message-format=json-render-diagnostics)
    for file in release/{rito,examples/{timer,char_rnn,vad}} \
        debug/{host-without-dropout,libsquareplus_plugin.so,examples/lib{dropout,formulas,kernels}.so}; do
        strip -o "$stage/built/${file#*/}" "$target/$file"
    done
    strip -o "$stage/engine/python/ritornello/_native.abi3.so" "$target/release/libritornello_python.so"
    for package in tests cuda cpu; do
        file=$(grep -oP "\"executable\":\"\K[^\"]+/ritornello_$package-[^\"]+" <<<"$artifacts")
        strip -o "$stage/built/test-$package" "$file"
    done

    # The models that tests/onnx has fetched, since there may be no network.
    (cd "$target/debug" && find . -path './silero-vad-*' \( -name silero_vad.onnx -path '*-5.*' -o -name '*_sequence.onnx' \) \
        -exec cp --parents -t "$stage/built" {} +)
    [ -z "$shared" ] || cp -r --no-preserve=mode "$shared"/{cases,check_cases.py} "$stage"
    [ -z "${RITO_CACHE_DIR:-}" ] || cp -r "$RITO_CACHE_DIR/cuda" "$stage/cache"
    rm -rf "$folder/tree"
    # The programs have much code in common, which only a large dictionary finds.
    tar -C "$stage" --sort=name -c . | xz --lzma2=preset=1,dict=64MiB >"$folder/tree.tar.xz"
    cp tests/gpu/run.sh "$folder"
    du -h "$folder/tree.tar.xz"
}

unpack() {
    [ ! -d "$here/tree" ] || return 0
    python3 -c 'import shutil, sys; shutil.unpack_archive(*sys.argv[1:], filter="tar")' "$here/tree.tar.xz" "$here/unpacking"
    mv "$here/unpacking" "$here/tree"
}

is_wanted() {
    local prefix
    for prefix in "${wanted[@]}"; do
        [[ $1 != "$prefix"* ]] || return 0
    done
    return 1
}

# Starts a check beside the others, since each spends most of its time on the CPU.
start() {
    local name=$1 log=$logs/$1
    shift
    is_wanted "$name" || return 0
    started+=("$name")
    {
        local began=$SECONDS verdict=passed
        timeout --kill-after=3 "${RITO_TIMEOUT:-600}" "$@" >"$log" 2>&1 || verdict="FAILED $?"
        printf '%-22s %-10s %3d s  %.110s\n' "$name" "${verdict/FAILED 124/FAILED late}" $((SECONDS - began)) \
            "$(grep . "$log" | tail -1)" | tee "$log.verdict"
    } &
}

# A kernel's fault spoils its whole process, and NVRTC's threads take turns, so work is spread over several.
start_operators() {
    local share names
    for share in 1 2 3 4; do
        mapfile -t names < <(built/rito ops | awk -v share=$share 'NR > 1 && NR % 4 + 1 == share { print "--operator=" $1 }')
        start operators-$share "${conform[@]}" "${names[@]}"
    done
}

start_tests() {
    start kernels "${unit[@]}" --skip persistent:: --skip loops:: --skip tile:: --skip chunked:: --skip compile --skip out_of_memory
    start schedule-stepped "${unit[@]}" loops::
    start schedule-tile "${unit[@]}" tile:: --skip host::
    start schedule-chunked "${unit[@]}" chunked:: --skip compile
    for schedule in block cluster grid; do
        start "schedule-$schedule" "${unit[@]}" "persistent::tests::${schedule}_agrees"
    done
    start schedule-tilings "${unit[@]}" every_kind_of_tiling
    start schedule-others "${unit[@]}" persistent:: --skip _agrees_with_the_definition --skip compile
    start cpu built/test-cpu

    local topic others=(--skip layers:: --skip random_step_nets --skip running_out_of_memory)
    for topic in gpu::sizes gpu::runtime plugins:: recurrent::; do
        start "tests-$(tr -s : - <<<"${topic%::}")" "${end_to_end[@]}" $topic --skip running_out_of_memory
        others+=(--skip "$topic")
    done
    start tests-others "${end_to_end[@]}" "${others[@]}"
    for first in 0 20 40 60 80 100; do
        RITO_STEP_NETS_DEVICE=cuda RITO_STEP_NETS=$first..$((first + 20)) start step-nets-$first "${end_to_end[@]}" random_step_nets
    done
    local pytest=(python3 -m pytest --numprocesses=8 --dist=worksteal --verbose --tb=short)
    RITO_DEVICE=cuda start python-onnx "${pytest[@]}" tests/onnx
    start python-package "${pytest[@]}" -m cuda engine/python/tests
    start char-rnn built/examples/char_rnn docs/operators.md --device cuda --batches 200
}

start_layers() {
    local with_cudnn=(env RITO_REQUIRE_CUDNN=1 "${end_to_end[@]}")
    start layers-default "${end_to_end[@]}" layers:: --skip layers::engines --skip layers::stress
    start layers-cudnn "${with_cudnn[@]}" layers::engines --skip skip_the_input
    start layers-cudnn-skip "${with_cudnn[@]}" skip_the_input
    start layers-stress "${end_to_end[@]}" --ignored a_thousand_rounds_keep
    start layers-stress-cudnn "${with_cudnn[@]}" --ignored a_thousand_rounds_under_cudnn
    [ -d cases ] && is_wanted layers-cudnn-cases || return 0
    rm -rf under-cudnn && mkdir under-cudnn && cp -r "${cudnn_cases[@]}" under-cudnn
    sed -i -E 's/type: "Recurrent\w*"/& engine: "CUDNN"/' under-cudnn/*/net.pbtxt
    start layers-cudnn-cases "${conform[@]}" under-cudnn
}

start_cases() {
    start cases-fused "${conform[@]}" cases/caffe2/{core,dropout,cells,train} --fuse require
    local fusible=() case
    for case in cases/caffe2/rnn/*; do
        [[ $case == */blob_fetcher ]] || fusible+=("$case")
    done
    start cases-rnn "${conform[@]}" "${fusible[@]}" --fuse require
    start cases-auto "${conform[@]}" cases/caffe2/{ops,rnn/blob_fetcher}
    start cases-interpreted "${conform[@]}" cases/caffe2 --fuse off
    start cases-f16 python3 check_cases.py built/rito cases/caffe2/core --jobs 3 --slack 300 -- --device cuda --precision f16 --fuse require
    start cases-onnx "${conform[@]}" cases/onnx --fuse require
    start cases-input "${conform[@]}" cases/input
    start cases-cudnn "${conform[@]}" "${cudnn_cases[@]}" --fuse require
}

start_sanitizers() {
    local tool sanitize=(compute-sanitizer --error-exitcode 1 --print-limit 10)
    local lstm=(built/rito run --device cuda examples/lstm/net.pbtxt --init examples/lstm/init.pbtxt)
    is_wanted sanitize- || [[ ${wanted[*]} == *sanitize-* ]] || return 0
    local probe
    probe=$(timeout 20 "${sanitize[@]}" "${lstm[@]}" 2>&1) || true
    if [[ $probe == *"not supported"* || $probe == *"No such file"* ]]; then
        echo "skipped compute-sanitizer, which does not run here: $(grep -m1 -E 'not supported|No such' <<<"$probe")"
        return 0
    fi
    for tool in memcheck racecheck; do
        start "sanitize-$tool" "${sanitize[@]}" --tool $tool "${unit[@]}" every_kind_of_tiling
        start "sanitize-$tool-tile" "${sanitize[@]}" --tool $tool "${unit[@]}" tile_agrees
        start "sanitize-$tool-chunked" "${sanitize[@]}" --tool $tool "${unit[@]}" chunked:: --skip compile
        RITO_CUDA_SCHEDULE=stepped start "sanitize-$tool-stepped" "${sanitize[@]}" --tool $tool "${lstm[@]}"
    done
    start sanitize-stress "${sanitize[@]}" "${end_to_end[@]}" layers::stress
    [ ! -d cases ] || start sanitize-core "${sanitize[@]}" "${conform[@]}" cases/caffe2/core --fuse require
}

check() {
    wanted=("${@:-}") started=() logs=$(mktemp -d)
    unit=(built/test-cuda --nocapture) end_to_end=(built/test-tests --nocapture) conform=(built/rito check --device cuda)
    local name log
    log=$(realpath "${RITO_LOG:-$here/check.log}")
    unpack
    cd "$here/tree"
    # The other two tanh cases hold an approximate tanh, which neither engine has.
    cudnn_cases=(cases/cudnn/{gru_*,lstm_*,relu_*,tanh_published_checksums})
    export RITO_ROOT=$PWD RITO_BUILT=$PWD/built RITO_BINARY=$PWD/built/rito RITO_CACHE_DIR=${RITO_CACHE_DIR:-$PWD/cache}
    export RITO_REQUIRE_GPU=1 PYTHONUNBUFFERED=1
    # All checks share our cache of kernels, so NVRTC need not keep one too.
    export CUDA_CACHE_DISABLE=1
    built/rito doctor | tee "$log"

    start_operators
    start_tests
    start_layers
    [ ! -d cases ] || start_cases
    start_sanitizers
    wait
    # These ask for all of the GPU's memory, which the others would miss.
    RITO_TIMEOUT=20 start memory-device "${unit[@]}" out_of_memory
    RITO_TIMEOUT=20 start memory-session "${end_to_end[@]}" running_out_of_memory
    wait

    [ ${#started[@]} -gt 0 ] || { echo "no check has such a name" >&2 && return 1; }
    for name in "${started[@]}"; do
        printf '\n==== ' && cat "$logs/$name.verdict" && cut -c -2000 "$logs/$name"
    done >>"$log"
    echo "$SECONDS s in all; see $log"
    ! grep -qE '^\S+ +FAILED' "$logs"/*.verdict
}

case ${1:-} in
pack | unpack | check) "$@" ;;
*) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
