# shellcheck shell=bash
# Functions shared by the scripts in maint and test: messages, timed steps and Debian packages.

# die MESSAGE...: ends the script with a message that names it.
die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# say MESSAGE...: a line headed by the time since the script began.
say() {
    printf '[%2d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"
}

# strictly COMMAND...: runs COMMAND in a subshell under `set -e` and sets the caller's $status.
# Bash would ignore `set -e` inside a command that is tested with `if` or `||`.
strictly() {
    local -
    set +e
    (
        set -e
        "$@"
    )
    status=$?
}

# step TITLE LOG COMMAND...: announces COMMAND and runs it strictly, with its output in LOG. If it
# fails, shows the end of LOG and ends the script.
step() {
    local title=$1 log=$2 status=0
    shift 2
    say "$title"
    mkdir -p "$(dirname "$log")"
    strictly "$@" </dev/null >"$log" 2>&1
    if ((status != 0)); then
        tail -n 40 "$log" >&2
        die "\"$title\" failed with status $status; the whole log is $log"
    fi
}

# borrow_objects FROM TO PATTERN...: copies the objects with such names from one build of the core
# to another, whose make then takes them as its own. FROM must be up to date.
borrow_objects() {
    local from=$1 to pattern files
    to=$(realpath "$2")
    [[ -d $from ]] || return 0
    mapfile -t files < <(cd "$from" && for pattern in "${@:3}"; do
        find . -name "$pattern" '(' -name '*.o' -o -name '*.lo' ')'
    done)
    ((${#files[@]} > 0)) || return 0
    # What objects depend on comes first, so that they are newer.
    make -s -C "$to" src/precompiled.hpp.gch
    (cd "$from" && find . -name .dirstamp -exec cp --no-clobber --parents --target-directory="$to" {} +) || true
    (cd "$from" && cp --update --parents --target-directory="$to" "${files[@]}")
}

# What maint/quickstart needs in any configuration.
# shellcheck disable=SC2034
BUILD_PACKAGES=(g++ make autoconf automake libtool patch perl python3 xz-utils libibverbs-dev
    ibverbs-providers libhwloc-dev libboost-dev nlohmann-json3-dev libcli11-dev)

# missing_packages PKG...: prints those that are not installed, one per line.
missing_packages() {
    local package
    for package; do
        if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
            printf '%s\n' "$package"
        fi
    done
}

# ensure_packages PKG...: installs the missing ones, as root or by sudo. Where it cannot, it
# lists them and returns 1. Without dpkg it says what is needed and leaves the test to configure.
ensure_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not a Debian system; assuming that it has the equivalents of: $*" >&2
        return 0
    fi
    local missing as_root=()
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0

    if (($(id -u) != 0)); then
        if command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
            as_root=(sudo)
        else
            echo "These packages are missing, and installing them needs root. Have someone run:" >&2
            echo "    apt-get install ${missing[*]}" >&2
            return 1
        fi
    fi

    say "Installing ${missing[*]}"
    local output apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -q -o DPkg::Lock::Timeout=300)
    # One unreachable source makes the update fail, yet ours may be fine: the install decides.
    if ! output=$({
        "${apt[@]}" update || true
        "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
    } 2>&1 </dev/null); then
        tail -n 20 <<<"$output" >&2
        echo "Could not install: ${missing[*]}" >&2
        return 1
    fi
}
