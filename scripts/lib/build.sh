# shellcheck shell=bash
# Configures and builds in a preset's directory. Everything here writes to stderr only.

# shellcheck source=scripts/lib/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"

amd_gpus() { "$(rocm_program rocm_agent_enumerator)" 2>/dev/null | grep -o 'gfx[1-9][0-9a-f]*'; }

nvidia_gpus() {
  PATH=$PATH:${CUDA_HOME:-}/bin:/usr/local/cuda/bin have "${CUDACXX:-nvcc}" &&
    nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    sed -En 's/^([0-9]+)\.([0-9]).*/sm_\1\2/p'
}

# Of the architectures that a command prints: 2 if one has kernels, 1 for others, 0 for none.
rank_of() {
  local architecture rank=0
  for architecture in $("$1"); do
    if grep -Eq "\"${architecture}a?\":" "$root/configs/instances.json"; then echo 2 && return; fi
    rank=1
  done
  echo "$rank"
}

use_preset() {
  preset=$1
  case $preset in
    default) build=$root/build ;;
    dev | cpu | hip | sanitize) build=$root/build-$preset ;;
    *) die "FMHA_PRESET=$preset is no preset; use default, dev, hip, cpu or sanitize" ;;
  esac
}

if [[ -n ${FMHA_PRESET:-} ]]; then
  use_preset "$FMHA_PRESET"
elif [[ -n ${FMHA_DEV:-} ]]; then
  use_preset dev
elif [[ -n $(rocm_program hipcc) ]] && (($(rank_of amd_gpus) > $(rank_of nvidia_gpus))); then
  use_preset hip
else
  use_preset default
fi
# Without this, ccache passes over all that uses a precompiled header.
export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS:-pch_defines,time_macros}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)}

# Not so for a build directory that was made under another path and copied here.
cache_is_ours() {
  local home
  home=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$build/CMakeCache.txt" 2>/dev/null) &&
    [[ $home -ef $root ]]
}

configure() {
  local name value asked=() changed=
  for name in FMHA_PRECOMPILE FMHA_EMULATE; do
    value=${!name:-${FMHA_DEV:-}}
    [[ -n $value ]] || continue
    asked+=("-D$name=$value")
    grep -qsxF "$name:STRING=$value" "$build/CMakeCache.txt" || changed=1
  done
  if cache_is_ours && [[ -f $build/build.ninja || -f $build/Makefile ]]; then
    [[ -z $changed ]] || cmake "${asked[@]}" "$build" || die "CMake could not configure $build"
    return 0
  fi
  need_compiler_and_libraries
  need_build_tool
  if [[ $preset == sanitize ]]; then try_packages clang-14 libclang-rt-14-dev libomp-14-dev llvm-14; fi
  local options=()
  if ! cache_is_ours; then
    rm -rf "$build/CMakeCache.txt" "$build/CMakeFiles" "$build/build.ninja" "$build/Makefile" \
      "$build"/_deps/*-subbuild
    if have ninja && [[ -z ${CMAKE_GENERATOR:-} ]]; then options+=(-G Ninja); fi
  fi
  cmake -S "$root" --preset "$preset" "${options[@]}" "${asked[@]}" ||
    die "CMake could not configure $build"
}

# Runs a command once the tree is configured. Scripts that start together take turns.
when_configured() {
  mkdir -p "$build"
  {
    flock 9 || say "$build cannot be locked; do not start two builds at once"
    need_cmake
    configure
    "$@" 9>&- # a compiler cache's daemon must not inherit the lock
  } 9>"$build/.lock" </dev/null >&2
}

build_target() {
  when_configured cmake --build "$build" --parallel "$jobs" --target "$1" ||
    die "the build failed; docs/guide/building.md has the options"
}
