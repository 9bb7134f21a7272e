# shellcheck shell=bash
# What the frameworks' `run` scripts and .ci/heavy share. Source it.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpumemprof
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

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

# Mesa brings a software GPU, for a machine that has no other.
install_vulkan() {
    [[ $(uname) != Linux ]] || compgen -G '/usr/share/vulkan/icd.d/*.json' >/dev/null ||
        apt_install libvulkan1 mesa-vulkan-drivers
}

# Makes that one the only GPU.
use_software_vulkan() {
    apt_install libvulkan1 mesa-vulkan-drivers
    VK_ICD_FILENAMES=$(compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' | head -1)
    export VK_ICD_FILENAMES
}

# use_simulated_cuda VERSION: sets up that CUDA toolkit to build with, and puts on the library path
# what a CUDA program needs beside the simulated driver.
use_simulated_cuda() {
    [[ $(uname -sm) == "Linux x86_64" ]] || fail "the CUDA toolkit needs Linux on x86-64"
    local major=${1%%.*} libraries library
    local toolkit=$cache/cuda-$major
    conda_install "cuda-$major" "cuda-version=$1" cuda-nvcc \
        cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev
    export CUDA_HOME=$toolkit/targets/x86_64-linux
    export CUDA_PATH=$CUDA_HOME CUDA_COMPUTE_CAP=90 PATH=$toolkit/bin:$PATH
    export LIBRARY_PATH=$CUDA_HOME/lib/stubs:$toolkit/lib
    # The kernels never run, so optimising them is wasted time.
    export NVCC_APPEND_FLAGS=--Ofast-compile=max

    # The real cuBLAS and cuRAND do not start on the simulated driver.
    libraries=$(realpath -m "$CARGO_TARGET_DIR/stand-ins")
    mkdir -p "$libraries"
    for library in "cublas.so.$major" curand.so.10; do
        # NVIDIA versions each symbol with the library's name.
        cc -shared -fPIC -Wall -Werror -isystem "$CUDA_HOME/include" \
            -Wl,-soname,"lib$library" -Wl,--default-symver \
            -o "$libraries/lib$library" "$checkout/tests/cuda-libs/${library%%.*}.c"
    done
    ln -sf "$CUDA_HOME/lib/libcudart.so.$major" "$libraries/"
    # The test runner links the driver too, and only its children get the simulator.
    ln -sf "$CUDA_HOME/lib/stubs/libcuda.so" "$libraries/libcuda.so.1"
    export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}
