# shellcheck shell=bash
# What the frameworks' `run` scripts and .ci/heavy share. Source it.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpumemprof

fail() {
    echo "$0: $*" >&2
    exit 2
}

# conda_install NAME PACKAGE...: installs from conda-forge into $cache/NAME, once.
conda_install() {
    local prefix=$cache/$1
    shift
    # The history is written last, so an interrupted installation is repeated.
    [[ -s $prefix/conda-meta/history ]] && return
    command -v micromamba >/dev/null || fail "micromamba is needed to install $*: see https://mamba.readthedocs.io"
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "$@" || fail "could not install $*"
}

# apt_install PACKAGE...: installs those of Debian's packages that are missing.
apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    command -v apt-get >/dev/null || fail "install what Debian calls $*"
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}
