// Compiles only if kernels/cuda/driver/nvidia.h agrees with the toolkit's own headers.
// Without them it is empty, for the linter's sake.
#if __has_include(<cublas_v2.h>)
#include <cstddef>
#include <string_view>
#include <type_traits>

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "kernels/cuda/driver/nvidia.h"
#include "tests/support/stand_in/results.h"

// The type with each enumeration in it replaced by int, if that has the same size.
template <class T> struct plain {
    using type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <class T> struct plain<T *> { using type = std::conditional_t<std::is_enum_v<T>, int, T> *; };
template <class Result, class... Parameters> struct plain<Result(Parameters...)> {
    using type = typename plain<Result>::type(typename plain<Parameters>::type...);
};

#define SAME_FIELD(Ours, ours, Theirs, theirs) \
    static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs), #theirs)

template <> struct plain<const CUDA_KERNEL_NODE_PARAMS *> { using type = const vg_cu_kernel_node *; };
static_assert(sizeof(vg_cu_kernel_node) == sizeof(CUDA_KERNEL_NODE_PARAMS));
#define SAME_IN_KERNEL(ours, theirs) SAME_FIELD(vg_cu_kernel_node, ours, CUDA_KERNEL_NODE_PARAMS, theirs)
SAME_IN_KERNEL(function, func);
SAME_IN_KERNEL(grid_x, gridDimX);
SAME_IN_KERNEL(grid_y, gridDimY);
SAME_IN_KERNEL(grid_z, gridDimZ);
SAME_IN_KERNEL(block_x, blockDimX);
SAME_IN_KERNEL(block_y, blockDimY);
SAME_IN_KERNEL(block_z, blockDimZ);
SAME_IN_KERNEL(shared_bytes, sharedMemBytes);
SAME_IN_KERNEL(parameters, kernelParams);
SAME_IN_KERNEL(extra, extra);
SAME_IN_KERNEL(kernel, kern);
SAME_IN_KERNEL(context, ctx);

template <> struct plain<const CUDA_MEMCPY3D *> { using type = const vg_cu_copy_node *; };
static_assert(sizeof(vg_cu_copy_node) == sizeof(CUDA_MEMCPY3D) && sizeof(CUmemorytype) == sizeof(int));
#define SAME_IN_COPY(ours, theirs) SAME_FIELD(vg_cu_copy_node, ours, CUDA_MEMCPY3D, theirs)
#define SAME_IN_ENDS(ours, Theirs)        \
    SAME_IN_COPY(from.ours, src##Theirs); \
    SAME_IN_COPY(to.ours, dst##Theirs)
SAME_IN_ENDS(x_bytes, XInBytes);
SAME_IN_ENDS(y, Y);
SAME_IN_ENDS(z, Z);
SAME_IN_ENDS(level, LOD);
SAME_IN_ENDS(memory_type, MemoryType);
SAME_IN_ENDS(host, Host);
SAME_IN_ENDS(device, Device);
SAME_IN_ENDS(array, Array);
SAME_IN_ENDS(pitch, Pitch);
SAME_IN_ENDS(height, Height);
SAME_IN_COPY(row_bytes, WidthInBytes);
SAME_IN_COPY(rows, Height);
SAME_IN_COPY(planes, Depth);

#define SAME_SIGNATURE(result, name, parameters) \
    static_assert(std::is_same_v<plain<decltype(name)>::type, result parameters>, #name);
VG_DRIVER_FUNCTIONS(SAME_SIGNATURE)
VG_CUBLAS_FUNCTIONS(SAME_SIGNATURE)
VG_NVRTC_FUNCTIONS(SAME_SIGNATURE)
static_assert(sizeof(CUjit_option) == sizeof(int));

// A name that the headers redirect, as they do cuMemAlloc to cuMemAlloc_v2, belongs to an older interface.
#define SPELLING(text) std::string_view(#text)
#define EXPANDED(text) SPELLING(text)
#define IS_CURRENT(result, name, parameters) static_assert(SPELLING(name) == #name, #name);
VG_DRIVER_FUNCTIONS(IS_CURRENT)
VG_CUBLAS_FUNCTIONS(IS_CURRENT)
VG_NVRTC_FUNCTIONS(IS_CURRENT)

#define SAME_RESULT(suffix) static_assert(int{VG_CU_##suffix} == int{CUDA_##suffix}, #suffix);
STAND_IN_RESULTS(SAME_RESULT)
#if CUDA_VERSION >= 13000
STAND_IN_RESULTS_OF_CUDA_13(SAME_RESULT)
#endif

#define SAME_VALUE(name) static_assert(int{VG_##name} == int{name}, #name)
SAME_VALUE(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
SAME_VALUE(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(CU_MEMORYTYPE_HOST);
SAME_VALUE(CU_MEMORYTYPE_DEVICE);
SAME_VALUE(CU_STREAM_NON_BLOCKING);
SAME_VALUE(CU_EVENT_DISABLE_TIMING);
SAME_VALUE(CU_JIT_ERROR_LOG_BUFFER);
SAME_VALUE(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
SAME_VALUE(CUBLAS_STATUS_SUCCESS);
SAME_VALUE(CUBLAS_STATUS_NOT_INITIALIZED);
SAME_VALUE(CUBLAS_STATUS_ALLOC_FAILED);
SAME_VALUE(CUBLAS_STATUS_INVALID_VALUE);
SAME_VALUE(CUBLAS_STATUS_EXECUTION_FAILED);
SAME_VALUE(CUBLAS_OP_N);
SAME_VALUE(CUBLAS_OP_T);
SAME_VALUE(CUBLAS_OP_C);
SAME_VALUE(CUBLAS_DEFAULT_MATH);
SAME_VALUE(CUBLAS_TF32_TENSOR_OP_MATH);
SAME_VALUE(NVRTC_SUCCESS);
SAME_VALUE(NVRTC_ERROR_OUT_OF_MEMORY);
SAME_VALUE(NVRTC_ERROR_INVALID_OPTION);
SAME_VALUE(NVRTC_ERROR_COMPILATION);

// A pointer made from a number is no constant expression, so the markers are compared by their one digit.
#define SAME_MARKER(name) static_assert(EXPANDED(VG_##name).end()[-2] - '0' == name##_AS_INT, #name)
SAME_MARKER(CU_LAUNCH_PARAM_END);
SAME_MARKER(CU_LAUNCH_PARAM_BUFFER_POINTER);
SAME_MARKER(CU_LAUNCH_PARAM_BUFFER_SIZE);

#if __has_include(<nccl.h>) // NOLINT(readability-redundant-preprocessor): it is another header
#include <nccl.h>

// The id is passed by value, so its size and alignment are part of the signatures.
static_assert(sizeof(ncclUniqueId) == sizeof(vg_nccl_id));
static_assert(std::alignment_of_v<ncclUniqueId> == alignof(vg_nccl_id));
template <> struct plain<ncclUniqueId> { using type = vg_nccl_id; };
template <> struct plain<ncclUniqueId *> { using type = vg_nccl_id *; };
VG_NCCL_FUNCTIONS(SAME_SIGNATURE)
VG_NCCL_FUNCTIONS(IS_CURRENT)
static_assert(int{VG_NCCL_SUCCESS} == int{ncclSuccess} && int{VG_NCCL_SYSTEM_ERROR} == int{ncclSystemError});
static_assert(int{VG_NCCL_INVALID_ARGUMENT} == int{ncclInvalidArgument} &&
              int{VG_NCCL_INVALID_USAGE} == int{ncclInvalidUsage} &&
              int{VG_NCCL_IN_PROGRESS} == int{ncclInProgress});
static_assert(int{VG_NCCL_SUM} == int{ncclSum} && int{VG_NCCL_FLOAT32} == int{ncclFloat32} &&
              int{VG_NCCL_FLOAT64} == int{ncclFloat64});
#endif
#endif
