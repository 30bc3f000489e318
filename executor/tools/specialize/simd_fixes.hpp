#pragma once

namespace fallow::executor {

/// C that follows wasm2c's prelude, and replaces the vector instructions that SIMDe 0.7.4 gets
/// wrong on some CPU.
inline constexpr const char* kSimdFixes = R"(
#ifdef SIMDE_WASM_SIMD128_H
/* It takes the two zeros for equal. An "or" of both orders keeps a NaN, which an "and" may not. */
#define simde_wasm_f32x4_min(a, b) simde_wasm_v128_or(simde_wasm_f32x4_min(a, b), simde_wasm_f32x4_min(b, a))
#define simde_wasm_f64x2_min(a, b) simde_wasm_v128_or(simde_wasm_f64x2_min(a, b), simde_wasm_f64x2_min(b, a))
#define simde_wasm_f32x4_max(a, b) simde_wasm_f32x4_neg(simde_wasm_f32x4_min(simde_wasm_f32x4_neg(a), simde_wasm_f32x4_neg(b)))
#define simde_wasm_f64x2_max(a, b) simde_wasm_f64x2_neg(simde_wasm_f64x2_min(simde_wasm_f64x2_neg(a), simde_wasm_f64x2_neg(b)))

/* It does not saturate. */
#define Q15_HALF(half, a, b) simde_wasm_i32x4_shr(simde_wasm_i32x4_add( \
  simde_wasm_i32x4_extmul_##half##_i16x8(a, b), simde_wasm_i32x4_splat(0x4000)), 15)
#define simde_wasm_i16x8_q15mulr_sat(a, b) simde_wasm_i16x8_narrow_i32x4(Q15_HALF(low, a, b), Q15_HALF(high, a, b))

/* Without AVX-512, every float from 2^31 to 2^32 becomes the same integer. */
static inline simde_v128_t fallow_u32x4_trunc_sat(simde_v128_t a) {
  const simde_v128_t half = simde_wasm_f32x4_splat(0x1p31f);
  const simde_v128_t is_high = simde_wasm_f32x4_ge(a, half);
  const simde_v128_t rest = simde_wasm_i32x4_trunc_sat_f32x4(simde_wasm_f32x4_sub(a, simde_wasm_v128_and(is_high, half)));
  return simde_wasm_v128_or(simde_wasm_i32x4_max(rest, simde_wasm_i32x4_splat(0)), simde_wasm_i32x4_shl(is_high, 31));
}
#define simde_wasm_u32x4_trunc_sat_f32x4 fallow_u32x4_trunc_sat

#if defined(__x86_64__) && !defined(__SSE4_1__)
/* The first loses a zero's sign, and the second compares integers as doubles. */
#define simde_wasm_f64x2_ceil(a) simde_wasm_v128_or(simde_wasm_f64x2_ceil(a), simde_wasm_v128_and(a, simde_wasm_f64x2_splat(-0.0)))
#define simde_wasm_i64x2_all_true(a) (!simde_wasm_v128_any_true(simde_wasm_i64x2_eq(a, simde_wasm_i64x2_splat(0))))
#endif
#endif
)";

}  // namespace fallow::executor
