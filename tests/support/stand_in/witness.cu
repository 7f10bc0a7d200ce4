// Matrix products written with NVIDIA's CuTe, which test_witness.c runs on the stand-in. Which lane holds which
// value is decided by CuTe alone, so these come out right only if the stand-in's fragment layouts are the
// hardware's.
//
// One warp computes C[16][16] = A[16][32] B[16][32]^T. An error in ldmatrix could cancel if both operands were
// loaded in the same way, so each form of it is paired with ordinary loads or with another form.
#include <cute/tensor.hpp>

using namespace cute;

using Extent = Shape<_16, _32>;
using KMajor = Layout<Extent, Stride<_32, _1>>;
using KMinor = Layout<Extent, Stride<_1, _16>>;

// How an operand lies in global and shared memory, and how it gets from there to registers.
template <class CopyOperation, class MemoryLayout> struct Operand {
    using operation = CopyOperation;
    using layout = MemoryLayout;
};
using Plain = Operand<UniversalCopy<uint32_t>, KMajor>;
using X1 = Operand<SM75_U32x1_LDSM_N, KMajor>;
using X2 = Operand<SM75_U32x2_LDSM_N, KMajor>;
using X4 = Operand<SM75_U32x4_LDSM_N, KMajor>;
using X2Trans = Operand<SM75_U16x4_LDSM_T, KMinor>;
using X4Trans = Operand<SM75_U16x8_LDSM_T, KMinor>;

template <class CopyOperation, class T> __device__ void start_staging(const T *from, T *to) {
    using Values = Layout<Int<sizeof(typename CopyOperation::SRegisters) / sizeof(T)>>;
    using Whole = Layout<Int<size(Extent{})>>;
    auto staging = make_tiled_copy(Copy_Atom<CopyOperation, T>{}, Layout<_32>{}, Values{});
    auto mine = staging.get_slice(threadIdx.x);
    copy(staging, mine.partition_S(make_tensor(make_gmem_ptr(from), Whole{})),
         mine.partition_D(make_tensor(make_smem_ptr(to), Whole{})));
    cp_async_fence();
}

template <class TiledCopy, class Tile, class Fragment>
__device__ void load_fragment(TiledCopy loading, const Tile &tile, Fragment &fragment) {
    auto mine = loading.get_slice(threadIdx.x);
    copy(loading, mine.partition_S(tile), mine.retile_D(fragment));
}

// With `spared_groups` above 0, B is read before it has landed.
template <class Operation, class A, class B, int spared_groups = 0>
__device__ void multiply(const void *a, const void *b, float *c) {
    using T = typename MMA_Traits<Operation>::ValTypeA;
    __shared__ alignas(16) T staged[2][size(Extent{})];
    start_staging<SM80_CP_ASYNC_CACHEALWAYS<uint64_t>>((const T *)a, staged[0]);
    start_staging<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>>((const T *)b, staged[1]);
    cp_async_wait<spared_groups>();
    __syncthreads();

    auto mma = make_tiled_mma(Operation{}, Layout<Shape<_1, _1, _1>>{}, Tile<_16, _16, _16>{});
    auto mine = mma.get_slice(threadIdx.x);
    auto tile_a = make_tensor(make_smem_ptr(staged[0]), typename A::layout{});
    auto tile_b = make_tensor(make_smem_ptr(staged[1]), typename B::layout{});
    auto fragment_a = mine.partition_fragment_A(tile_a);
    auto fragment_b = mine.partition_fragment_B(tile_b);
    load_fragment(make_tiled_copy_A(Copy_Atom<typename A::operation, T>{}, mma), tile_a, fragment_a);
    load_fragment(make_tiled_copy_B(Copy_Atom<typename B::operation, T>{}, mma), tile_b, fragment_b);

    auto result = mine.partition_C(make_tensor(make_gmem_ptr(c), Layout<Shape<_16, _16>, Stride<_16, _1>>{}));
    auto sums = mine.make_fragment_C(result);
    clear(sums);
    gemm(mma, fragment_a, fragment_b, sums);
    for (int index = 0; index < size(sums); index++) result(index) = sums(index);
}

using Bf16 = SM80_16x8x16_F32BF16BF16F32_TN;
using F16 = SM80_16x8x16_F32F16F16F32_TN;
using Tf32 = SM80_16x8x8_F32TF32TF32F32_TN;

#define KERNEL(name, ...)                                                     \
    extern "C" __global__ void name(const void *a, const void *b, float *c) { \
        multiply<__VA_ARGS__>(a, b, c);                                       \
    }

KERNEL(bf16_plain_plain, Bf16, Plain, Plain)
KERNEL(bf16_x4_plain, Bf16, X4, Plain)
KERNEL(bf16_plain_x2, Bf16, Plain, X2)
KERNEL(bf16_x4trans_x1, Bf16, X4Trans, X1)
KERNEL(bf16_x4_x2trans, Bf16, X4, X2Trans)
KERNEL(f16_plain_plain, F16, Plain, Plain)
KERNEL(tf32_plain_plain, Tf32, Plain, Plain)
KERNEL(tf32_x4_x2, Tf32, X4, X2)
KERNEL(reads_before_its_wait, Bf16, Plain, Plain, 1)
