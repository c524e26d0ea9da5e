# shellcheck shell=bash
# Starts, talks to and stops the QEMU processes, which are numbered from 1. Sourced by `run`, which
# sets `session` (a private directory), `cpus`, `memory` and `scratch`.
# shellcheck disable=SC2154

machine_pids=()
from_guests=()
relay_pids=()

# start_machine NUMBER IMAGE ACCELERATOR [QEMU_OPTION...]: its network card is plugged into the
# netdev `link` if the options make one.
start_machine() {
    local number=$1 image=$2 accelerator=$3 session=$session/$1 channel from_guest
    shift 3
    local card=virtio-net-pci,romfile=
    [[ $* != *id=link,* ]] || card+=,netdev=link
    local processor=(-accel "tcg,thread=multi" -cpu Haswell)
    [[ $accelerator == kvm ]] && processor=(-accel kvm -cpu host)
    # Where no second processor can be added, QEMU 7 drops the guest's memory barriers. virtio can
    # then lose a notification, which stalls the link for good.
    processor+=(-smp "$cpus,maxcpus=$((cpus > 1 ? cpus : 2))")

    mkdir -p "$session/job" "$session/empty"
    for channel in stdout stderr {control,monitor}.{in,out}; do
        rm -f "$session/$channel"
        mkfifo "$session/$channel"
    done
    cat "$session/stdout" &
    relay_pids+=($!)
    cat "$session/stderr" >&2 &
    relay_pids+=($!)

    # A comma ends a QEMU option unless it is doubled.
    local at=${session//,/,,} writable=${scratch:-$session/empty}
    local share=local,security_model=none,multidevs=remap
    # QEMU holds every channel open, so its death, which follows ours, ends their readers.
    setpriv --pdeathsig KILL qemu-system-x86_64 "${processor[@]}" -m "$memory" \
        -nodefaults -no-user-config -no-reboot -display none -nic none \
        -kernel "$image/vmlinuz" -initrd "$image/initramfs" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable" \
        -device vmgenid -device "$card" \
        -chardev "file,id=console,path=$at/console" -serial chardev:console \
        -chardev "pipe,id=monitor,path=$at/monitor" -mon monitor \
        -device virtio-serial-pci \
        -chardev "pipe,id=control,path=$at/control" \
        -device virtserialport,chardev=control,name=control \
        -chardev "file,id=stdout,path=$at/stdout" -device virtserialport,chardev=stdout,name=stdout \
        -chardev "file,id=stderr,path=$at/stderr" -device virtserialport,chardev=stderr,name=stderr \
        -virtfs "$share,mount_tag=host,path=/,readonly=on" \
        -virtfs "$share,mount_tag=job,path=$at/job,readonly=on" \
        -virtfs "$share,mount_tag=scratch,path=${writable//,/,,}" \
        "$@" </dev/null >"$session/qemu.log" 2>&1 \
        7<>"$session/stdout" 8<>"$session/stderr" 9<>"$session/control.out" &
    machine_pids[number]=$!
    exec {from_guest}<"$session/control.out"
    from_guests[number]=$from_guest
}

# await_guest NUMBER WORD SECONDS: waits for its line "WORD VALUE" and sets `reply` to VALUE.
# Returns 1 if QEMU has ended, 124 if the time is up.
await_guest() {
    local word
    while true; do
        # shellcheck disable=SC2034 # reply is the result
        read -r -t "$3" -u "${from_guests[$1]}" word reply || return $(($? > 128 ? 124 : 1))
        [[ $word == "$2" ]] && return
    done
}

# tell_guest NUMBER LINE
tell_guest() {
    echo "$2" 1<>"$session/$1/control.in"
}

# monitor NUMBER COMMAND...
monitor() {
    printf '%s\n' "${@:2}" 1<>"$session/$1/monitor.in"
}

# Returns when all of the guests' output has been passed on.
stop_machines() {
    local from_guest
    ((${#machine_pids[@]})) || return 0
    kill "${machine_pids[@]}" 2>/dev/null || true
    wait "${machine_pids[@]}" "${relay_pids[@]}" 2>/dev/null || true
    for from_guest in "${from_guests[@]}"; do
        exec {from_guest}<&-
    done
    machine_pids=() from_guests=() relay_pids=()
}

# fail_with_console NUMBER MESSAGE
fail_with_console() {
    stop_machines
    grep -hv -e "TCG doesn't support" -e 'terminating on signal' -e 'has no peer' \
        "$session/$1"/{qemu.log,console} 2>/dev/null | tail -n 40 >&2 || true
    fail "$2"
}
