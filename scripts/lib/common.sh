# shellcheck shell=bash
# What the scripts share. It runs on macOS's bash 3.2 too.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034 # for the scripts that source this file
cache=${TENZR_CI_CACHE:-$HOME/.cache/tenzr}

# Outside a desktop session, Mesa prints an error that means nothing if this is not set.
export XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-$root/target}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@" && exit 1; }
has() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

as_root() {
    if [[ $EUID == 0 ]]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        die "there is no sudo; run this as root, and try again: $*"
    fi
}

apt_install() {
    # One broken source fails the update, although the others may well have the packages.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

need_rust() {
    has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    has cargo || die "cargo is not on PATH; install Rust from https://rustup.rs"
    if [[ $(uname) == Linux ]] && ! has cc; then
        has apt-get || die "Rust needs a C compiler to link with; install gcc"
        say "there is no C compiler for Rust to link with, so gcc will be installed"
        apt_install gcc libc6-dev
    fi
}

# Builds the demo service and the command, and sets $inference and $tenzr to their paths. Built
# together and with every feature, they share all their dependencies with the tests.
build_programs() {
    local messages
    need_rust
    messages=$(cd "$root" && cargo build --locked --all-features --example inference --bin tenzr \
        --message-format json-render-diagnostics) || exit
    inference=$(executable inference <<<"$messages")
    # shellcheck disable=SC2034 # for the scripts that source this file
    tenzr=$(executable tenzr <<<"$messages")
}

# Finds a program in cargo's JSON messages, since configuration can move it anywhere.
executable() { sed -n "s|.*\"executable\":\"\([^\"]*[/\\]$1\(\.exe\)\{0,1\}\)\".*|\1|p"; }

# Asks wgpu itself, because a driver's files can be there with no device behind them.
has_adapter() {
    [[ $(OTEL_SDK_DISABLED=true "$inference" 0 2>&1) == *"running on "* ]]
}

# Installs Mesa's software drivers unless wgpu finds an adapter. Call build_programs first.
need_adapter() {
    local missing="wgpu finds no${WGPU_BACKEND:+ $WGPU_BACKEND} adapter"
    has_adapter && return
    [[ $(uname) == Linux ]] || die "$missing"
    say "$missing, so Mesa's software drivers will be installed with the system's package manager"
    if has apt-get; then
        apt_install mesa-vulkan-drivers libvulkan1 libegl1 libgl1-mesa-dri
    elif has dnf; then
        as_root dnf install -y mesa-vulkan-drivers vulkan-loader mesa-libEGL mesa-dri-drivers
    elif has pacman; then
        as_root pacman -S --needed --noconfirm vulkan-swrast vulkan-icd-loader mesa
    else
        die "there is no apt-get, dnf or pacman; install Mesa's lavapipe and llvmpipe yourself"
    fi
    has_adapter || die "$missing, even with Mesa; check the WGPU_* and VK_* variables"
}

# Installs Khronos's validation layer, under which the tests run the automatic front ends.
need_validation_layer() {
    local folder
    for folder in /usr/share /usr/local/share /etc "${VULKAN_SDK:-/usr}/share"; do
        [[ -e $folder/vulkan/explicit_layer.d/VkLayer_khronos_validation.json ]] && return
    done
    say "Vulkan's validation layer is missing, so it will be installed with the system's package manager"
    if has apt-get; then
        apt_install vulkan-validationlayers
    elif has dnf; then
        as_root dnf install -y vulkan-validation-layers
    elif has pacman; then
        as_root pacman -S --needed --noconfirm vulkan-validation-layers
    else
        die "there is no apt-get, dnf or pacman; install Khronos's validation layer yourself"
    fi
}

# Installs Chromium, and Playwright's driver for it in $cache/playwright.
need_browser() {
    has chromium || apt_install chromium fonts-dejavu-core
    has npm || apt_install npm
    npm install --silent --no-fund --no-audit --prefer-offline --prefix "$cache/playwright" \
        playwright-core@1.64.1
}

# Installs a Rust that has the libraries for macOS, Windows and browsers, and prints its folder.
cross_rust() {
    # The first version from the crate's minimum on for which conda-forge has them all.
    local version=1.96.0 target packages=()
    local prefix=$cache/cross-rust-$version
    if [[ ! -x $prefix/bin/rustc ]]; then
        has micromamba || die "this installs Rust with micromamba, which is not on PATH"
        for target in "$(uname -m)-unknown-linux-gnu" aarch64-apple-darwin x86_64-pc-windows-msvc \
            wasm32-unknown-unknown; do
            packages+=("rust-std-$target=$version")
        done
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
            --no-deps "rust=$version" "${packages[@]}" >&2 || exit
    fi
    echo "$prefix"
}
