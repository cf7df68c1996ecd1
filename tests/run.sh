#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#
#   --full      adds the tests that need PyTorch, TensorFlow, large models or much time (about 8 GB of downloads)
#   --sanitize  tests a build with AddressSanitizer and UndefinedBehaviorSanitizer
set -euo pipefail
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/steps.sh"

packages=(deploy/packages.txt tests/packages.txt)
requirements=tests/requirements.txt
folder=build
label=""
cmake_options=(-DTD_TESTS=ON ${CI:+-DTD_WERROR=ON})
pytest_options=(--quiet --tb=short --durations=5 --numprocesses=auto --maxprocesses=4 --dist=loadfile)
for option in "$@"; do
    case $option in
    --full)
        packages+=(tests/packages-full.txt)
        requirements=tests/requirements-full.txt
        pytest_options+=(--full)
        ;;
    --sanitize)
        folder=build-san
        label=-sanitized
        cmake_options+=("-DTD_SANITIZE=address,undefined")
        # Without these, Criterion passes a test that leaks or has undefined behaviour.
        export ASAN_OPTIONS=abort_on_error=1:allocator_may_return_null=1
        export UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:print_stacktrace=1
        ;;
    *) echo "usage: tests/run.sh [--full] [--sanitize]" >&2 && exit 2 ;;
    esac
done

# The unit tests open a daemon in their own process, where it would read the options that are set for a real one.
for name in "${!TENSORD_@}"; do
    if [[ $name != TENSORD_SOAK_SECONDS ]]; then unset "$name"; fi
done

install_packages "${packages[@]}"
step "build$label" build "$folder" "${cmake_options[@]}" &
use_python "$requirements"
wait
if [[ -e $TEST_REPORTS/build$label.failed ]]; then finish && exit; fi
export TENSORD_BINARY=$root/$folder/tensord

# The best instruction set gets every test; the others get those whose results come from the kernels.
selection=()
for isa in avx512 avx2 neon baseline; do
    export TENSORD_ISA=$isa
    if [[ $("$TENSORD_BINARY" inspect examples/iris.onnx 2>&1) == *TENSORD_ISA* ]]; then continue; fi
    name=$isa$label
    step "unit-$name" "$folder/unit_tests" --xml="$TEST_REPORTS/unit-$name.xml"
    step "e2e-$name" python -m pytest "${pytest_options[@]}" "${selection[@]}" --junitxml="$TEST_REPORTS/e2e-$name.xml"
    selection=(-m kernels)
    if [[ $label ]]; then break; fi
done
unset TENSORD_ISA

finish
