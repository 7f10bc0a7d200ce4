// Kernels in the style of the library's, which test_stand_in_compiled.c compiles with NVRTC and runs on the
// stand-in.
struct arguments {
    void *out;
    const void *in, *weight;
    long long count;
    double scale;
    int sizes[4];
};

#define KERNEL extern "C" __global__ __launch_bounds__(256) void

// A 3x3x3 convolution with zero padding over a cube of side sizes[0]; a block makes 4x8x8 outputs.
KERNEL convolve(const arguments a) {
    __shared__ float tile[6][10][10];
    __shared__ __align__(16) float weights[28];
    const float *in = (const float *)a.in;
    int side = a.sizes[0];
    for (int i = threadIdx.x; i < 600; i += 256) {
        int x = blockIdx.x * 8 + i % 10 - 1, y = blockIdx.y * 8 + i / 10 % 10 - 1,
            z = blockIdx.z * 4 + i / 100 - 1;
        bool inside = x >= 0 && x < side && y >= 0 && y < side && z >= 0 && z < side;
        tile[i / 100][i / 10 % 10][i % 10] = inside ? __ldg(in + ((long long)z * side + y) * side + x) : 0;
    }
    if (threadIdx.x < 7) ((float4 *)weights)[threadIdx.x] = ((const float4 *)a.weight)[threadIdx.x];
    __syncthreads();
    int x = threadIdx.x % 8, y = threadIdx.x / 8 % 8, z = threadIdx.x / 64;
    float sum = 0;
    for (int i = 0; i < 27; i++) sum = fmaf(tile[z + i / 9][y + i / 3 % 3][x + i % 3], weights[i], sum);
    x += blockIdx.x * 8, y += blockIdx.y * 8, z += blockIdx.z * 4;
    if (x < side && y < side && z < side) ((float *)a.out)[((long long)z * side + y) * side + x] = sum;
}

template <bool largest, class T> __device__ __forceinline__ T combine(T x, T y) {
    return largest ? fmax(x, y) : x + y;
}

template <bool largest, class T> __device__ __forceinline__ T reduce_block(T value) {
    __shared__ T partial[8];
    for (int step = 16; step; step /= 2) value = combine<largest>(value, __shfl_down_sync(~0u, value, step));
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[threadIdx.x % 8];
    for (int step = 4; step; step /= 2) value = combine<largest>(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

template <class T> __device__ __forceinline__ void log_softmax(const arguments &a) {
    const T *in = (const T *)a.in;
    T largest = -1e30, sum = 0;
    for (long long i = threadIdx.x; i < a.count; i += blockDim.x) largest = fmax(largest, in[i]);
    largest = reduce_block<true>(largest);
    for (long long i = threadIdx.x; i < a.count; i += blockDim.x) sum += exp(in[i] - largest);
    sum = reduce_block<false>(sum);
    for (long long i = threadIdx.x; i < a.count; i += blockDim.x) ((T *)a.out)[i] = in[i] - largest - log(sum);
}

KERNEL log_softmax_f32(const arguments a) {
    log_softmax<float>(a);
}

KERNEL log_softmax_f64(const arguments a) {
    log_softmax<double>(a);
}

template <class T> __device__ __forceinline__ void pointwise(const arguments &a) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i >= a.count) return;
    T x = ((const T *)a.in)[i], y;
    switch (i % a.sizes[3]) {
    case 0: y = exp(x); break;
    case 1: y = log(fabs(x)); break;
    case 2: y = -(T)a.scale * x / (sqrt(x * x) + (T)0x1p-10); break; // Adam's first step
    case 3: y = (unsigned char)(int)x; break;
    case 4: y = (T)((long long)(x * 1e9) / a.sizes[i / 10 % 4]); break;
    case 5: y = tanh(x); break;
    case 6: y = pow(fabs(x), (T)a.scale); break;
    case 7: y = erf(x); break;
    case 8: y = log1p(fabs(x)); break;
    default: y = floor(x) + 1 / x;
    }
    ((T *)a.out)[i] = y;
}

KERNEL pointwise_f32(const arguments a) {
    pointwise<float>(a);
}

KERNEL pointwise_f64(const arguments a) {
    pointwise<double>(a);
}

// The first index of a negative element.
KERNEL find_negative(const arguments a) {
    for (long long i = threadIdx.x; i < a.count; i += blockDim.x)
        if (((const double *)a.in)[i] < 0) atomicMin((unsigned long long *)a.out, (unsigned long long)i);
}
