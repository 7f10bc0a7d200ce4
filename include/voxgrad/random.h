// Counter-based random numbers (Philox4x32-10): a draw depends only on the seed, the stream and its position.
#ifndef VOXGRAD_RANDOM_H
#define VOXGRAD_RANDOM_H

#include "voxgrad/tensor.h"

VG_BEGIN_C

// Restarts the context's generator, which fills random tensors and initialises layers. The first seed is 0.
VG_API void vg_seed(vg_context *ctx, uint64_t seed);

// A floating-point tensor from the standard normal distribution, in the current scope.
VG_API vg_tensor vg_randn(vg_context *ctx, vg_dtype dtype, vg_shape shape);

// A floating-point tensor uniform on [low, high), in the current scope. Fails unless low < high.
VG_API vg_tensor vg_rand(vg_context *ctx, vg_dtype dtype, vg_shape shape, double low, double high);

// A tensor of any type with whole numbers uniform on [low, high), in the current scope. Fails unless
// low < high and the type holds each of them exactly.
VG_API vg_tensor vg_randint(vg_context *ctx, vg_dtype dtype, vg_shape shape, int64_t low, int64_t high);

// A generator for the caller's own draws: `vg_rng rng = {.seed = 7, .stream = step};`. Streams are independent.
typedef struct vg_rng {
    uint64_t seed, stream, position;
} vg_rng;

// The next 64 random bits.
VG_API uint64_t vg_rng_bits(vg_rng *rng);

// The next number uniform on [0, 1).
VG_API double vg_rng_uniform(vg_rng *rng);

// The next number from the standard normal distribution.
VG_API double vg_rng_normal(vg_rng *rng);

// The next whole number uniform on [low, high); `low` if that range is empty.
VG_API int64_t vg_rng_int(vg_rng *rng, int64_t low, int64_t high);

VG_END_C

#endif
