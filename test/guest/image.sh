# shellcheck shell=bash
# Makes and caches what the guest starts from: Debian's kernel, an initramfs, and the saved state
# of a machine that has already booted. Sourced by `run`, after machine.sh.
# shellcheck disable=SC2154

readonly GUEST_MODULES=(virtio_pci virtio_console 9pnet_virtio 9p overlay dummy crc32_generic
    ib_uverbs rdma_rxe virtio_net macvlan sch_netem vmgenid)

# download_kernel DIRECTORY: leaves the kernel's package there. Nothing is installed.
download_kernel() (
    cd "$1" || exit
    fetch() {
        local package
        package=$(apt-cache "$@" depends linux-image-amd64 | awk '/Depends:/ {print $2; exit}')
        [[ -n $package ]] && apt-get "$@" -qq download "$package"
    }
    # The machine's package lists may be absent or stale; private ones need no privileges.
    local private=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
    fetch || {
        mkdir -p lists/partial cache && apt-get "${private[@]}" -qq update && fetch "${private[@]}"
    }
)

# make_kernel DIRECTORY: vmlinuz, and modules/ with the order in which to load them.
make_kernel() {
    local work=$1.partial release module file
    rm -rf "$work"
    mkdir -p "$work/unpacked" "$work/kernel/modules"
    note "downloading Debian's kernel (once)"
    download_kernel "$work" >"$work/log" 2>&1 ||
        fail "cannot download Debian's linux-image-amd64: $(tail -n 5 "$work/log")"
    dpkg-deb -x "$work"/*.deb "$work/unpacked"
    release=$(basename "$work"/unpacked/lib/modules/*)
    depmod -b "$work/unpacked" "$release"
    cp "$work/unpacked/boot/vmlinuz-$release" "$work/kernel/vmlinuz"
    for module in "${GUEST_MODULES[@]}"; do
        modprobe -C /dev/null -d "$work/unpacked" -S "$release" --show-depends "$module"
    done | awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r file; do
        cp "$file" "$work/kernel/modules"
        basename "$file"
    done >"$work/kernel/modules/order"
    mv "$work/kernel" "$1"
    rm -rf "$work"
}

# make_initramfs KERNEL_DIRECTORY FILE
make_initramfs() {
    local tree=$2.tree
    mkdir -p "$tree"/{bin,dev,proc,sys,host,job,overlay/{upper,work}}
    chmod 755 "$tree"
    chmod 1777 "$tree/overlay/upper"
    cp "$(command -v busybox)" "$tree/bin/busybox"
    install -m 755 "$GUEST_SOURCE/init" "$tree/init"
    cp -r "$1/modules" "$tree/modules"
    (cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$2"
    rm -rf "$tree"
}

# boot_and_save IMAGE ACCELERATOR SECONDS: fails if the guest is not ready in that time.
boot_and_save() {
    local image=$1 saved=1
    start_machine 1 "$image" "$2"
    if await_guest 1 waiting "$3"; then
        monitor 1 "migrate_set_parameter max-bandwidth 100G" \
            "migrate \"exec:cat >'$image/state.partial'\"" quit
        wait "${machine_pids[1]}" && [[ -s $image/state.partial ]] && saved=0
    fi
    stop_machines
    return "$saved"
}

# ensure_image: sets `image` to a directory that holds vmlinuz, initramfs, state and accelerator.
ensure_image() {
    local cache=$ROOT/build/guest kernel key lock kvm=no
    [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo && kvm=yes
    kernel=$cache/kernel-$(cksum <<<"${GUEST_MODULES[*]}" | cut -d' ' -f1)
    key=$({
        cat "$GUEST_SOURCE"/{init,image.sh,machine.sh}
        stat -L -c '%s %Y' "$(command -v qemu-system-x86_64)"
        grep -m1 '^model name' /proc/cpuinfo
        echo "$kvm"
    } | cksum | cut -d' ' -f1)
    image=$cache/image-$key-$cpus-$memory
    [[ -e $image/state ]] && return

    mkdir -p "$cache"
    exec {lock}>"$cache/lock"
    flock "$lock"
    if [[ ! -e $image/state ]]; then
        [[ -d $kernel ]] || make_kernel "$kernel"
        note "booting the guest and saving its state (once)"
        find "$cache" -maxdepth 1 -name 'image-*' -not -name "image-$key-*" -exec rm -rf {} +
        rm -rf "$image"
        mkdir "$image"
        ln "$kernel/vmlinuz" "$image/vmlinuz"
        make_initramfs "$kernel" "$image/initramfs"
        # Inside another virtual machine, /dev/kvm may open and yet run nothing.
        if [[ $kvm == yes ]] && boot_and_save "$image" kvm 20; then
            echo kvm >"$image/accelerator"
        elif boot_and_save "$image" tcg 300; then
            echo tcg >"$image/accelerator"
        else
            fail_with_console 1 "the guest did not boot"
        fi
        mv "$image/state.partial" "$image/state"
    fi
    exec {lock}>&-
}
