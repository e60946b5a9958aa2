# Compiles each target of the host as one file, so that the libraries' templates are instantiated once
# for it. Two of its files must then not give one name to different things. This shortens a cold
# build and lengthens the one after an edit.
option(FMHA_UNITY "Compile each target of the host as one file" "$ENV{FMHA_UNITY}")

function(fmha_join_sources)
  fmha_targets_below(targets ${PROJECT_SOURCE_DIR})
  # The first two have both emulators or every instance. A test links its own in place of one file
  # of the third.
  list(REMOVE_ITEM targets fmha_kernels fmha_cuda_instances fmha_device)
  set_target_properties(${targets} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

if(FMHA_UNITY OR FMHA_SANITIZE)
  cmake_language(DEFER CALL fmha_join_sources)
endif()
