// Which instruction sets this CPU and its operating system support.
#include "core/arithmetic.h"
#include "kernels/cpu/matmul/q4k.h"
#include "os/cpus.h"

extern const vg_simd vg_simd_portable_f32, vg_simd_portable_f64;
extern const vg_q4k_integer vg_q4k_portable;

static bool always(void) {
    return true;
}

static const vg_q4k_integer *portable_q4k(void) {
    return &vg_q4k_portable;
}

static const vg_int16 *no_int16(void) {
    return NULL;
}

#if defined(__x86_64__)
extern const vg_int16 vg_int16_avx2, vg_int16_avx512;
extern const vg_simd vg_simd_avx2_f32, vg_simd_avx2_f64, vg_simd_avx512_f32, vg_simd_avx512_f64;
extern const vg_q4k_integer vg_q4k_avx2, vg_q4k_avx512;

static bool has_avx2(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
#ifdef VG_EMULATE_AVX512
    return true;
#else
    return has_avx2() && __builtin_cpu_supports("avx512f");
#endif
}

static const vg_q4k_integer *avx2_q4k(void) {
    return &vg_q4k_avx2;
}

static const vg_int16 *avx2_int16(void) {
    return &vg_int16_avx2;
}

// The first CPUs with AVX-512 have no VNNI.
static bool has_vnni(void) {
#ifdef VG_EMULATE_AVX512
    return true;
#else
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
#endif
}

static const vg_q4k_integer *avx512_q4k(void) {
    return has_vnni() ? &vg_q4k_avx512 : &vg_q4k_avx2;
}

static const vg_int16 *avx512_int16(void) {
    return has_vnni() ? &vg_int16_avx512 : NULL;
}
#elif defined(__aarch64__)
extern const vg_simd vg_simd_neon_f32, vg_simd_neon_f64;
extern const vg_q4k_integer vg_q4k_neon;

static const vg_q4k_integer *neon_q4k(void) {
    return vg_cpu_has_dot_products() ? &vg_q4k_neon : &vg_q4k_portable;
}
#endif

static const vg_cpu_isa instruction_sets[] = {
#if defined(__x86_64__)
    {"avx512",
     has_avx512,
     {[VG_F32] = &vg_simd_avx512_f32, [VG_F64] = &vg_simd_avx512_f64},
     avx512_q4k,
     avx512_int16},
    {"avx2", has_avx2, {[VG_F32] = &vg_simd_avx2_f32, [VG_F64] = &vg_simd_avx2_f64}, avx2_q4k, avx2_int16},
#elif defined(__aarch64__)
    {"neon", always, {[VG_F32] = &vg_simd_neon_f32, [VG_F64] = &vg_simd_neon_f64}, neon_q4k, no_int16},
#endif
    {"portable",
     always,
     {[VG_F32] = &vg_simd_portable_f32, [VG_F64] = &vg_simd_portable_f64},
     portable_q4k,
     no_int16},
};

const vg_cpu_isa *vg_cpu_isa_at(int index) {
    for (int i = 0; i < VG_COUNT_OF(instruction_sets); i++)
        if (instruction_sets[i].is_available() && index-- == 0) return &instruction_sets[i];
    return NULL;
}

// Both must round a multiply-add alike, since either may apply a formula. Emulated vectors do not.
const vg_simd *vg_simd_for_columns(const vg_context *ctx, const vg_call *call, int64_t columns) {
    const vg_simd *simd = vg_simd_for(ctx, call);
#if defined(__x86_64__) && !defined(VG_EMULATE_AVX512)
    const vg_simd *half = instruction_sets[1].simd[call->in[0].dtype]; // avx2
    if (half->lanes < simd->lanes && columns <= half->lanes && has_avx2()) return half;
#else
    (void)columns;
#endif
    return simd;
}
