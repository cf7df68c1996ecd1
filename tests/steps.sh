# shellcheck shell=bash
# Runs checks to the end whatever fails, and adds them up. A script that another one calls joins its count.

# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/setup.sh"
cd "$root" || exit

if [[ -z ${TEST_REPORTS:-} ]]; then
    TEST_REPORTS=$(mktemp -d)
    export TEST_REPORTS
    owns_reports=true
    trap 'rm -r "$TEST_REPORTS"' EXIT
fi

# step NAME COMMAND... A command that writes JUnit to $TEST_REPORTS/NAME.xml counts as its tests, any other as one.
step() {
    local outcome=passed TIMEFORMAT="== $1 took %0R s, with %0U s user and %0S s system"
    echo "== $1"
    time "${@:2}" || outcome=failed
    touch "$TEST_REPORTS/$1.$outcome"
}

finish() {
    if [[ ${owns_reports:-} ]]; then python -m tests.support.tally "$TEST_REPORTS"; fi
}
