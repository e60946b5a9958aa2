# Compiles each target of the host as one file, so that the libraries' templates are instantiated once
# for it. Two of its files must then not give one name to different things. This shortens a cold
# build and lengthens the one after an edit.
set(by_default ON)
if(DEFINED ENV{FMHA_UNITY})
  set(by_default "$ENV{FMHA_UNITY}")
endif()
option(FMHA_UNITY "Compile each target of the host as one file" "${by_default}")

function(fmha_join_sources)
  fmha_targets_below(targets ${PROJECT_SOURCE_DIR})
  # The machine code of a GPU's instance would depend on its neighbours in the file.
  list(REMOVE_ITEM targets fmha_cuda_instances)
  set_target_properties(${targets} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

if(FMHA_UNITY OR FMHA_SANITIZE)
  cmake_language(DEFER CALL fmha_join_sources)
endif()
