# nvcc gives every file <cmath>, and parses it three times. This guard keeps libstdc++'s Bessel
# functions and their kin out of it, which saves half a second for each file.
set(FMHA_NO_SPECIAL_MATH -D_GLIBCXX_BITS_SPECFUN_H)
