add_executable(fmha_smoke_tests pairs_test.cpp)
target_link_libraries(fmha_smoke_tests PRIVATE fmha_cli GTest::gtest_main)
gtest_discover_tests(fmha_smoke_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

# A sweep goes on past a case that was refused or not checked. Here that is a failure.
function(fmha_smoke_tests backend label cases stressed)
  add_test(NAME Smoke.Pairs.${backend} COMMAND fmha_bench -config=pairs -backend=${backend})
  add_test(NAME Smoke.Stress.${backend} COMMAND fmha_bench stress -backend=${backend} ${stressed})
  add_test(NAME Smoke.Fuzz.${backend} COMMAND fmha_bench fuzz -backend=${backend} -cases=${cases})
  set_tests_properties(Smoke.Pairs.${backend} PROPERTIES
    FAIL_REGULAR_EXPRESSION "[0-9]+ (unsupported|invalid|unverified)")
  set_tests_properties(Smoke.Pairs.${backend} Smoke.Stress.${backend} Smoke.Fuzz.${backend}
    PROPERTIES LABELS ${label} RUN_SERIAL ON ${ARGN})
endfunction()

fmha_smoke_tests(cpu unit 300 "")
# The instance tests have the emulators' other kernels.
fmha_smoke_tests(emu32 emu 30 -kernel-filter=_bf16_d64_)
fmha_smoke_tests(emu64 emu 30 -kernel-filter=_bf16_d64_)
fmha_smoke_tests(native gpu 500 "" SKIP_RETURN_CODE 77)

# Right answers whose errors do not average out: a wave that RoPE has turned, V's own codes, and
# many a dS that underflows.
add_test(NAME Smoke.Coincidence.rope COMMAND fmha_bench fwd -backend=emu32 -b=1 -h=3 -h_k=1 -s=3879
  -s_k=1745 -d=88 -prec=bf16 -mask=b:127,126 -scale=0.001 -s_knew=177 -rotary_dim=88
  -rotary_interleaved=0 -init=tf -seed=892215 -warmup=0 -repeat=1)
add_test(NAME Smoke.Coincidence.codes COMMAND fmha_bench fwd -backend=cpu -b=17 -h=21 -h_k=3 -s=129
  -d=32 -kv_prec=fp8 -mask=b:0,0 -init=sharp -seed=925988 -warmup=0 -repeat=1)
add_test(NAME Smoke.Coincidence.underflow COMMAND fmha_bench bwd -backend=cpu -b=1 -h=1 -s=192
  -s_k=64k -d=64 -scale=1 -p_drop=0.5 -init=heavy -warmup=0 -repeat=1)
set_tests_properties(Smoke.Coincidence.rope Smoke.Coincidence.codes Smoke.Coincidence.underflow
  PROPERTIES LABELS unit)

# A sink leaves the first row a dQ that is subnormal in its fp16 sums.
if(FMHA_CUDA AND FMHA_EMULATE MATCHES "^(common|all)$")
  add_test(NAME Smoke.HalfSums COMMAND fmha_bench bwd -backend=emu90 -b=1 -h=1 -s=62 -d=64 -prec=fp8
    -mask=1 -init_sink=1 -range_v=3000 -init=ramp -seed=83844 -kernel-filter=e4m3_d128_64x128
    -warmup=0 -repeat=1)
  set_tests_properties(Smoke.HalfSums PROPERTIES LABELS emu)
endif()
