# shellcheck shell=bash
# Starts, talks to and stops one QEMU process. Sourced by `run`, which sets `session` (a private
# directory), `cpus`, `memory` and `scratch`.
# shellcheck disable=SC2154

machine_pid=
relay_pids=()

# start_machine IMAGE ACCELERATOR [QEMU_OPTION...]
start_machine() {
    local image=$1 accelerator=$2 channel
    shift 2
    local processor=(-accel "tcg,thread=multi" -cpu Haswell)
    [[ $accelerator == kvm ]] && processor=(-accel kvm -cpu host)

    mkdir -p "$session/job" "$session/empty"
    for channel in stdout stderr {control,monitor}.{in,out}; do
        rm -f "$session/$channel"
        mkfifo "$session/$channel"
    done
    cat "$session/stdout" &
    relay_pids=($!)
    cat "$session/stderr" >&2 &
    relay_pids+=($!)

    # A comma ends a QEMU option unless it is doubled.
    local at=${session//,/,,} writable=${scratch:-$session/empty}
    local share=local,security_model=none,multidevs=remap
    # QEMU holds every channel open, so its death, which follows ours, ends their readers.
    setpriv --pdeathsig KILL qemu-system-x86_64 "${processor[@]}" -smp "$cpus" -m "$memory" \
        -nodefaults -no-user-config -no-reboot -display none -nic none \
        -kernel "$image/vmlinuz" -initrd "$image/initramfs" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable" \
        -device vmgenid \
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
    machine_pid=$!
    exec {from_guest}<"$session/control.out"
}

# await_guest WORD SECONDS: waits for the guest's line "WORD VALUE" and sets `reply` to VALUE.
# Returns 1 if QEMU has ended, 124 if the time is up.
await_guest() {
    local word
    while true; do
        # shellcheck disable=SC2034 # reply is the result
        read -r -t "$2" -u "$from_guest" word reply || return $(($? > 128 ? 124 : 1))
        [[ $word == "$1" ]] && return
    done
}

tell_guest() {
    echo "$1" 1<>"$session/control.in"
}

monitor() {
    printf '%s\n' "$@" 1<>"$session/monitor.in"
}

# Returns when all of the guest's output has been passed on.
stop_machine() {
    [[ -n $machine_pid ]] || return 0
    kill "$machine_pid" 2>/dev/null || true
    wait "$machine_pid" "${relay_pids[@]}" 2>/dev/null || true
    exec {from_guest}<&-
    machine_pid=
}

fail_with_console() {
    stop_machine
    grep -hv -e "TCG doesn't support" -e 'terminating on signal' \
        "$session/qemu.log" "$session/console" 2>/dev/null | tail -n 40 >&2 || true
    fail "$1"
}
