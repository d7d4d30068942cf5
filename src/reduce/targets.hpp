// The instruction sets for which Highway compiles a file of kernels. Include it before any header of Highway's.
//
// The sets are AVX-512, AVX2 and the compiler's baseline, which on Arm is NEON. A kernel waits for memory, so the
// others would add only code.
#pragma once

#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#if !defined(__x86_64__) && !defined(HWY_COMPILE_ONLY_STATIC)
#define HWY_COMPILE_ONLY_STATIC
#endif
#define HWY_IS_DEBUG_BUILD 0
