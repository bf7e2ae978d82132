# shellcheck shell=bash
# What packaging/build, packaging/quickstart and tests/run share. Source it at the top of the tree.

# Debian keeps debootstrap and nft out of a user's PATH, and rustup may not be in it yet.
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin
# shellcheck disable=SC2034 # for the scripts that source this
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

# Only single commands run as root. cargo never does, so the user's toolchain and files stay theirs.
as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "this step needs root, and sudo is not installed: $*"
        sudo "$@"
    fi
}

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

# Installs those of the given Debian packages that are missing.
need() {
    # Elsewhere the tools must already be there, and a missing one will name itself.
    command -v apt-get >/dev/null || return 0
    local package missing=()
    for package; do
        installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing with apt: ${missing[*]}"
    as_root apt-get -qq update >&2 || say "Some package lists are stale; trying with those."
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "${missing[@]}" >&2 </dev/null
}

need_compiler() {
    command -v cargo >/dev/null || die "cargo is not in PATH; install Rust 1.90 or later (https://rustup.rs)"
    need build-essential protobuf-compiler libprotobuf-dev
}

need_lab() { need debootstrap debian-archive-keyring iproute2 nftables util-linux; }

# Runs a program of the lab as root, with the lab's settings.
in_lab() {
    local name settings=()
    for name in "${!FLEET_@}" http_proxy; do
        [[ -z ${!name-} ]] || settings+=("$name=${!name}")
    done
    as_root env PATH="$PATH" "${settings[@]}" "$@"
}
