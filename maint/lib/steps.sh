# shellcheck shell=bash
# The machinery of maint/check: chooses steps, runs them as their builds finish, and counts.
# Needs common.sh, and what maint/check defines: TIERS, LOGS, LENDERS, list_steps, build_NAME,
# prepare and run_in_background.
# shellcheck disable=SC2317 # list_steps calls the kinds

usage() {
    cat <<END
Usage: maint/check [OPTION]... [WORD]...

Installs and builds what the tests need, runs them, and ends with 'N passed, N failed'.
Each step's output is kept in $LOGS. A word is a tier, the name of a step, or:

  default      every tier but variants; this is what runs without a word
  ci           the tier that CI adds: variants
  full         the long steps too, of the tiers that are named or else of all

  --list       print the steps and their commands, and run nothing
  --resume     keep the results of steps that passed when they last ran
  --no-build   test the installed MPICHs as they are, without running maint/quickstart first

$TIERS
END
}

# ---- Choosing

words=() steps=() builds=()
declare -A kind_of builds_of limit_of command_of is_understood=([full]=1)

# selects WORD KIND TIER/NAME: a step's name also selects those that continue it after a hyphen.
selects() {
    local tier=${3%/*} name=${3#*/}
    [[ $1 != "$3" && $name- != "$1"-* ]] || return 0
    [[ $2 != long || " ${words[*]} " == *" full "* ]] || return
    case $1 in
    default) [[ $tier != variants ]] ;;
    ci) [[ $tier == variants ]] ;;
    *) [[ $1 == "$tier" ]] ;;
    esac
}

offer_step() {
    local word name
    for word in "${words[@]}"; do
        ! selects "$word" "$1" "$2" || is_understood[$word]=1 kind_of[$2]=$1
    done
    [[ -v kind_of[$2] ]] || return 0
    steps+=("$2")
    builds_of[$2]=${3//,/ } limit_of[$2]=$4
    printf -v "command_of[$2]" '%q ' "${@:5}"
    for name in ${builds_of[$2]}; do
        builds+=("$name" "${LENDERS[$name]--}")
    done
}

short() { offer_step short "$@"; }
long() { offer_step long "$@"; }
beside() { offer_step beside "$@"; }

# chosen PREFIX: whether such a step will run.
chosen() {
    [[ " ${steps[*]}" == *" $1"* ]]
}

# needed BUILD...: whether any of them is.
needed() {
    local name
    for name; do
        [[ " ${builds[*]} " != *" $name "* ]] || return 0
    done
    return 1
}

# ---- The background

# at_priority NICE COMMAND...: so that builds use the time in which tests sleep or leave a core idle.
at_priority() {
    renice -n "$1" "$BASHPID" &>/dev/null || true
    "${@:2}"
}

# Whether it is still our child, and has its session by now.
has_background() {
    [[ -n $background && $(cut -d ' ' -f 4,6 "/proc/$background/stat" 2>/dev/null) == "$$ $background" ]]
}

# Linux weighs sessions first, and Hydra gives each rank its own, which no process's nice value
# would protect. So the background is a session, and has this nice value as a whole.
weigh_background() {
    ! has_background || { echo "$1" >"/proc/$background/autogroup"; } 2>/dev/null || true
}

# await FILE: fails if the background has ended without making it.
await() {
    [[ ! -s $1 ]] || return 0
    weigh_background 0
    while [[ ! -s $1 ]] && kill -0 "${background:-$$}" 2>/dev/null; do
        sleep 0.2
    done
    [[ -s $1 ]]
}

# is_built NAME: waits for the answer.
is_built() {
    [[ $1 == - ]] || { await "$LOGS/build-$1.status" && [[ $(<"$LOGS/build-$1.status") == 0 ]]; }
}

# build NAME...: those that are needed, one after another.
build() {
    local name status start
    for name; do
        needed "$name" || continue
        status=1
        if is_built "${LENDERS[$name]--}"; then
            start=$SECONDS
            strictly "build_$name" </dev/null >"$LOGS/build-$name.log" 2>&1
        else
            echo "It needs the build ${LENDERS[$name]}, which failed." >"$LOGS/build-$name.log"
        fi
        if ((status == 0)); then
            say "Built $name in $((SECONDS - start)) s"
        else
            tail -n 40 "$LOGS/build-$name.log" | sed 's/^/    /'
            say "Building $name FAILED; the whole log is $LOGS/build-$name.log"
        fi
        echo "$status" >"$LOGS/build-$name.status"
    done
}

# ---- Running and counting

# totals LOG: "PASSED FAILED" if the log has totals of ours, of Catch2 or of unittest.
totals() {
    awk '/^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failed += $3; found = 1 }
        /^All tests passed \(/ { passed += $(NF - 2); found = 1 }
        /^Ran [0-9]+ tests? in / { passed += $2; found = 1 }
        /^FAILED \((failures|errors)=/ { gsub(/[^0-9]+/, " "); passed -= $1 + $2; failed += $1 + $2 }
        /^test cases:/ {
            found = 1
            for (i = 3; i < NF; i++) {
                if ($(i + 1) == "passed") passed += $i
                if ($(i + 1) == "failed") failed += $i
            }
        }
        /^No tests ran/ { found = 1 }
        END { if (found) print passed + 0, failed + 0 }' "$1"
}

# It holds "PASSED FAILED SECONDS".
result_of() {
    echo "$LOGS/${1/\//-}.result"
}

# run_step TIER/NAME: a command that reports no totals counts as one test.
run_step() {
    local log=$LOGS/${1/\//-}.log limit=${limit_of[$1]} status=0 name good bad start
    for name in ${builds_of[$1]}; do
        if ! is_built "$name"; then
            say "$1: FAILED, for want of a build; see $LOGS/build-$name.log"
            echo 0 1 0 >"$(result_of "$1")"
            return
        fi
    done
    weigh_background 19
    start=$SECONDS
    eval "timeout --foreground --kill-after 10 $limit ${command_of[$1]}" </dev/null >"$log" 2>&1 || status=$?
    ((status != 124)) || echo "maint/check: stopped after $limit s" >>"$log"
    read -r good bad < <(totals "$log") || good=$((status == 0)) bad=0
    ((bad > 0 || (status == 0 && good > 0))) || bad=1
    if ((bad > 0)); then
        grep -Ev '^(ok|skipped) ' "$log" | tail -n 40 | sed 's/^/    /' || true
        say "$1: $good passed, $bad FAILED; the whole log is $log"
    else
        say "$1: $good passed in $((SECONDS - start)) s"
    fi
    echo "$good $bad $((SECONDS - start))" >"$(result_of "$1")"
}

# run_steps KIND: those that have no result yet.
run_steps() {
    local step
    for step in "${steps[@]}"; do
        [[ ${kind_of[$step]} != "$1" || -e $(result_of "$step") ]] || run_step "$step"
    done
}

forget_results() {
    local step
    rm -f "$LOGS"/build-*.status
    for step in "${steps[@]}"; do
        { $resume && grep -qs '^[0-9]* 0 ' "$(result_of "$step")"; } || rm -f "$(result_of "$step")"
    done
}

# summarize FAILURES: adds them to those of the steps, and succeeds if there are none.
summarize() {
    local step
    for step in "${steps[@]}"; do
        await "$(result_of "$step")" || echo 0 1 0 >"$(result_of "$step")"
        echo "${step%/*} $step $(<"$(result_of "$step")")"
    done | awk -v failed="$1" '
        !($1 in good) { tiers[++count] = $1 }
        { good[$1] += $3; bad[$1] += $4; seconds[$1] += $5; passed += $3; failed += $4 }
        $4 > 0 { failures = failures " " $2 }
        END {
            print ""
            for (i = 1; i <= count; i++)
                printf "%-10s %5d s %6d passed %4d failed\n", tiers[i], seconds[tiers[i]], good[tiers[i]], bad[tiers[i]]
            if (failures) print "To repeat what failed: maint/check" failures
            printf "%d passed, %d failed\n", passed, failed
            exit (failed > 0)
        }'
}

main() {
    local word step list=false failures=0
    resume=false build_mpich=true background=
    for word; do
        # shellcheck disable=SC2034 # maint/check reads build_mpich
        case $word in
        -h | --help) usage && exit ;;
        --list) list=true ;;
        --resume) resume=true ;;
        --no-build) build_mpich=false ;;
        --background=*) SECONDS=${word#*=} ;;
        *) words+=("$word") ;;
        esac
    done
    [[ ${words[*]} != full ]] || words+=(default ci)
    ((${#words[@]} > 0)) || words=(default)
    list_steps
    for word in "${words[@]}"; do
        [[ -v is_understood[$word] ]] || die "$word is neither a tier nor a step; see --help, and --list full"
    done
    if $list; then
        for step in "${steps[@]}"; do
            printf '%-26s %s\n' "$step" "${command_of[$step]% }"
        done
        exit
    elif [[ ${1-} == --background=* ]]; then
        run_in_background
        exit
    fi

    mkdir -p "$LOGS"
    exec {lock}>"$LOGS/lock"
    flock -n "$lock" || { say "Waiting for another maint/check in this checkout" && flock "$lock"; }
    forget_results
    # Steps that lack something fail by themselves.
    prepare || failures=1

    say "Building in the background; the logs are $LOGS/build-*.log"
    setsid maint/check "--background=$SECONDS" "$@" </dev/null &
    background=$!
    trap '! has_background || kill -- "-$background"' EXIT
    run_steps short
    run_steps long
    summarize $failures
}
