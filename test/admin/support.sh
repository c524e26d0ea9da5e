# shellcheck shell=bash
# What the tests of launchers share. They run in a scratch directory, which has their daemons' logs.
# shellcheck disable=SC2154 # the test sets project

# shellcheck source=maint/lib/common.sh
source "$project/maint/lib/common.sh"

prefix=$(realpath "${1:-$project/build/prefix}")
[[ -x $prefix/bin/mpicc ]] || die "$prefix has no MPI; run maint/quickstart"

# await WHAT COMMAND...
await() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || { tail -n 20 ./*.log >&2 && die "gave up waiting for $what"; }
        sleep 0.2
    done
}

# launch COMMAND...: leaves what it prints in the file output.
launch() {
    timeout --kill-after 10 90 softhca "$@" 2>&1 | tee output
}

# lines COUNT REGEX
lines() {
    local found
    found=$(grep -cE "$2" output) || true
    ((found == $1)) || die "expected $1 lines with \"$2\", found $found"
}

ran_over_verbs() {
    lines 1 '4 ranks: 0 cells differ'
    lines 4 '^ib-rma: rank [0-3]: .*work_requests [1-9]'
}

run_tests() {
    local name passed=0 failed=0
    for name in $(compgen -A function test_); do
        strictly "$name" </dev/null >test.out 2>&1
        if ((status == 0)); then
            echo "ok    ${name#test_}"
            passed=$((passed + 1))
        else
            echo "FAIL  ${name#test_}"
            tail -n 20 test.out | sed 's/^/    /'
            failed=$((failed + 1))
        fi
    done
    echo "$passed passed, $failed failed"
    ((failed == 0))
}
