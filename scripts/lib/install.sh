# shellcheck shell=bash
# Installs what is missing: system packages where that needs no password, else pinned downloads
# under build/tools. Everything here writes to stderr only.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
tools=$root/build/tools

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

# Exit status 1 is none of fmha_bench's own, so a caller can tell that it never started.
die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo -n)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 \
    -o Acquire::Retries=1 -o Acquire::http::Timeout=15 "$@" </dev/null >&2
}

may_use_apt() {
  [[ ${FMHA_SYSTEM_PACKAGES:-1} != 0 ]] && have apt-get &&
    { ((EUID == 0)) || sudo -n true 2>/dev/null; }
}

# Installs those of the Debian packages that are missing, if it may. Never fails: the caller looks
# for what it needs afterwards.
try_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  if ((${#missing[@]} == 0)) || ! may_use_apt; then return 0; fi
  say "installing ${missing[*]} with apt-get (FMHA_SYSTEM_PACKAGES=0 forbids this)"
  if ! { apt_get update && apt_get install -y --no-install-recommends "${missing[@]}"; }; then
    say "apt-get failed; going on without it"
  fi
}

# Puts the programs of a pinned PyPI package (NAME==VERSION) on PATH, fetching it the first time.
# Further arguments go to pip.
use_download() {
  local requirement=$1 directory=$tools/${1/==/-}
  if [[ ! -d $directory ]]; then
    say "installing $requirement from PyPI into $directory"
    rm -rf "$directory.part"
    python3 -m pip install --quiet --only-binary :all: --target "$directory.part" \
      "$@" </dev/null >&2 || die "pip could not fetch $requirement; install it yourself"
    mv "$directory.part" "$directory"
  fi
  export PATH=$directory/bin:$PATH PYTHONPATH=$directory${PYTHONPATH:+:$PYTHONPATH}
}

have_cmake() {
  [[ $(cmake --version 2>/dev/null) =~ ([0-9]+)\.([0-9]+) ]] &&
    ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 325))
}

need_cmake() {
  have_cmake || try_packages cmake
  have_cmake || use_download cmake==3.31.6
}

# CMake downloads the libraries that this leaves missing.
need_compiler_and_libraries() {
  local packages=(libcli11-dev libeigen3-dev libfmt-dev libgmock-dev libjs-chart.js
    libre2-dev nlohmann-json3-dev)
  have "${CXX:-c++}" || packages+=(g++)
  try_packages "${packages[@]}"
  have "${CXX:-c++}" || die "no C++ compiler (${CXX:-c++}); install g++ 12 or newer, or set CXX"
}

need_build_tool() {
  have ninja || try_packages ninja-build
  have ninja || have make || die "no build tool; install ninja or make"
}

# Only for the checks: to run on a GPU, ROCm must suit its driver, which is for the user to choose.
try_amd_compilers() {
  case $(rocm_program hipcc) in
    '' | /bin/* | /usr/bin/*) try_packages hipcc libamdhip64-dev clang-22 clang-tools-22 lld-22 ;;
  esac
}

# Prints the path of one of ROCm's programs, or nothing.
rocm_program() { PATH=${ROCM_PATH:+$ROCM_PATH/bin:}$PATH:/opt/rocm/bin command -v "$1" || true; }

# Debian's package is of no use to a python3 that is not Debian's.
need_jsonschema() {
  python3 -c 'import jsonschema' 2>/dev/null || try_packages python3-jsonschema
  python3 -c 'import jsonschema' 2>/dev/null || use_download jsonschema==4.23.0
}

# For the tests of the Python package. PyPI's PyTorch brings Triton, and with its CUDA libraries
# takes 4.5 GB, so only CI asks for it. Triton's interpreter fails with NumPy 2.4, so an older one
# comes after the one that Transformers brings, and hides it.
need_pytorch() {
  local requirement
  for requirement in torch==2.11.0 transformers==5.17.0 numpy==2.2.6 scikit-build-core==1.2.1; do
    use_download "$requirement" --no-compile --no-cache-dir
  done
}

# Programs that read what we write. A test skips without its own.
try_test_packages() {
  try_packages cmark-gfm libbenchmark-tools python3-scipy zsh groff-base dpkg-dev file
  # By itself, since not every distribution has it.
  try_packages chromium-headless-shell
}
