// What voxgrad uses of NVIDIA's driver, cuBLAS, NVRTC and NCCL, declared here so that building needs no
// toolkit. Enumerations are ints. tests/support/stand_in/check_declarations.cpp compares all of it with the
// toolkit's headers.
#ifndef VG_KERNELS_CUDA_DRIVER_NVIDIA_H
#define VG_KERNELS_CUDA_DRIVER_NVIDIA_H

#include <stddef.h>

typedef int vg_cu_result;
typedef int vg_cu_device;
typedef unsigned long long vg_cu_address;
typedef struct CUctx_st *vg_cu_context;
typedef struct CUstream_st *vg_cu_stream;
typedef struct CUevent_st *vg_cu_event;
typedef struct CUmod_st *vg_cu_module;
typedef struct CUfunc_st *vg_cu_function;
typedef struct CUgraph_st *vg_cu_graph;
typedef struct CUgraphNode_st *vg_cu_graph_node;
typedef struct CUgraphExec_st *vg_cu_graph_exec;

enum {
    VG_CU_SUCCESS = 0,
    VG_CU_ERROR_INVALID_VALUE = 1,
    VG_CU_ERROR_OUT_OF_MEMORY = 2,
    VG_CU_ERROR_NOT_INITIALIZED = 3,
    VG_CU_ERROR_DEINITIALIZED = 4,
    VG_CU_ERROR_STUB_LIBRARY = 34,
    VG_CU_ERROR_NO_DEVICE = 100,
    VG_CU_ERROR_INVALID_DEVICE = 101,
    VG_CU_ERROR_INVALID_IMAGE = 200,
    VG_CU_ERROR_INVALID_CONTEXT = 201,
    VG_CU_ERROR_NO_BINARY_FOR_GPU = 209,
    VG_CU_ERROR_ECC_UNCORRECTABLE = 214,
    VG_CU_ERROR_INVALID_PTX = 218,
    VG_CU_ERROR_NVLINK_UNCORRECTABLE = 220,
    VG_CU_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    VG_CU_ERROR_CONTAINED = 226,
    VG_CU_ERROR_INVALID_HANDLE = 400,
    VG_CU_ERROR_NOT_FOUND = 500,
    VG_CU_ERROR_NOT_READY = 600,
    VG_CU_ERROR_ILLEGAL_ADDRESS = 700,
    VG_CU_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
    VG_CU_ERROR_LAUNCH_TIMEOUT = 702,
    VG_CU_ERROR_CONTEXT_IS_DESTROYED = 709,
    VG_CU_ERROR_ASSERT = 710,
    VG_CU_ERROR_HARDWARE_STACK_ERROR = 714,
    VG_CU_ERROR_ILLEGAL_INSTRUCTION = 715,
    VG_CU_ERROR_MISALIGNED_ADDRESS = 716,
    VG_CU_ERROR_LAUNCH_FAILED = 719,
    VG_CU_ERROR_TENSOR_MEMORY_LEAK = 721,
    VG_CU_ERROR_NOT_SUPPORTED = 801,
    VG_CU_ERROR_MPS_CLIENT_TERMINATED = 810,
    VG_CU_ERROR_EXTERNAL_DEVICE = 911,
    VG_CU_ERROR_UNKNOWN = 999,
};

enum {
    VG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    VG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81
};
enum { VG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
enum { VG_CU_STREAM_NON_BLOCKING = 1, VG_CU_EVENT_DISABLE_TIMING = 2 };
enum { VG_CU_JIT_ERROR_LOG_BUFFER = 5, VG_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6 };

// Markers in the last argument of cuLaunchKernel.
#define VG_CU_LAUNCH_PARAM_END ((void *)0)
#define VG_CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define VG_CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)

// CUDA_KERNEL_NODE_PARAMS, as of CUDA 12.0.
typedef struct vg_cu_kernel_node {
    vg_cu_function function;
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
    void **parameters, **extra;
    void *kernel, *context; // ignored where there is a function
} vg_cu_kernel_node;

enum { VG_CU_MEMORYTYPE_HOST = 1, VG_CU_MEMORYTYPE_DEVICE = 2 };

// CUDA_MEMCPY3D, which lists the same fields for its source and its destination.
typedef struct vg_cu_copy_end {
    size_t x_bytes, y, z, level;
    int memory_type;
    const void *host;
    vg_cu_address device;
    void *array, *reserved;
    size_t pitch, height;
} vg_cu_copy_end;

typedef struct vg_cu_copy_node {
    vg_cu_copy_end from, to;
    size_t row_bytes, rows, planes;
} vg_cu_copy_node;

typedef int vg_cublas_status;
typedef struct cublasContext *vg_cublas_handle;

enum {
    VG_CUBLAS_STATUS_SUCCESS = 0,
    VG_CUBLAS_STATUS_NOT_INITIALIZED = 1,
    VG_CUBLAS_STATUS_ALLOC_FAILED = 3,
    VG_CUBLAS_STATUS_INVALID_VALUE = 7,
    VG_CUBLAS_STATUS_EXECUTION_FAILED = 13,
};
enum { VG_CUBLAS_OP_N = 0, VG_CUBLAS_OP_T = 1, VG_CUBLAS_OP_C = 2 };
enum { VG_CUBLAS_DEFAULT_MATH = 0, VG_CUBLAS_TF32_TENSOR_OP_MATH = 3 };

typedef int vg_nvrtc_result;
typedef struct _nvrtcProgram *vg_nvrtc_program; // NOLINT: the tag is NVRTC's

enum {
    VG_NVRTC_SUCCESS = 0,
    VG_NVRTC_ERROR_OUT_OF_MEMORY = 1,
    VG_NVRTC_ERROR_INVALID_OPTION = 5,
    VG_NVRTC_ERROR_COMPILATION = 6,
};

typedef int vg_nccl_result;
typedef struct ncclComm *vg_nccl_communicator;
typedef struct vg_nccl_id {
    char bytes[128];
} vg_nccl_id;

enum {
    VG_NCCL_SUCCESS = 0,
    VG_NCCL_SYSTEM_ERROR = 2,
    VG_NCCL_INVALID_ARGUMENT = 4,
    VG_NCCL_INVALID_USAGE = 5,
    VG_NCCL_IN_PROGRESS = 7,
};
enum { VG_NCCL_SUM = 0, VG_NCCL_FLOAT32 = 7, VG_NCCL_FLOAT64 = 8 };

// Each entry is X(return type, exported name, (parameters)).
// clang-format off
#define VG_DRIVER_FUNCTIONS(X)                                                                                 \
    X(vg_cu_result, cuInit, (unsigned flags))                                                                  \
    X(vg_cu_result, cuDriverGetVersion, (int *version))                                                        \
    X(vg_cu_result, cuGetErrorName, (vg_cu_result error, const char **name))                                   \
    X(vg_cu_result, cuDeviceGetCount, (int *count))                                                            \
    X(vg_cu_result, cuDeviceGet, (vg_cu_device *device, int ordinal))                                          \
    X(vg_cu_result, cuDeviceGetName, (char *name, int capacity, vg_cu_device device))                          \
    X(vg_cu_result, cuDeviceGetAttribute, (int *value, int attribute, vg_cu_device device))                    \
    X(vg_cu_result, cuDeviceTotalMem_v2, (size_t *bytes, vg_cu_device device))                                 \
    X(vg_cu_result, cuDevicePrimaryCtxRetain, (vg_cu_context *context, vg_cu_device device))                   \
    X(vg_cu_result, cuDevicePrimaryCtxRelease_v2, (vg_cu_device device))                                       \
    X(vg_cu_result, cuCtxPushCurrent_v2, (vg_cu_context context))                                              \
    X(vg_cu_result, cuCtxPopCurrent_v2, (vg_cu_context *context))                                              \
    X(vg_cu_result, cuMemAlloc_v2, (vg_cu_address *address, size_t bytes))                                     \
    X(vg_cu_result, cuMemFree_v2, (vg_cu_address address))                                                     \
    X(vg_cu_result, cuMemHostAlloc, (void **pointer, size_t bytes, unsigned flags))                            \
    X(vg_cu_result, cuMemFreeHost, (void *pointer))                                                            \
    X(vg_cu_result, cuMemcpyHtoDAsync_v2,                                                                      \
      (vg_cu_address to, const void *from, size_t bytes, vg_cu_stream stream))                                 \
    X(vg_cu_result, cuMemcpyDtoHAsync_v2, (void *to, vg_cu_address from, size_t bytes, vg_cu_stream stream))   \
    X(vg_cu_result, cuMemcpyDtoDAsync_v2,                                                                      \
      (vg_cu_address to, vg_cu_address from, size_t bytes, vg_cu_stream stream))                               \
    X(vg_cu_result, cuMemsetD8Async,                                                                           \
      (vg_cu_address to, unsigned char value, size_t bytes, vg_cu_stream stream))                              \
    X(vg_cu_result, cuStreamCreate, (vg_cu_stream *stream, unsigned flags))                                    \
    X(vg_cu_result, cuStreamDestroy_v2, (vg_cu_stream stream))                                                 \
    X(vg_cu_result, cuStreamSynchronize, (vg_cu_stream stream))                                                \
    X(vg_cu_result, cuStreamQuery, (vg_cu_stream stream))                                                      \
    X(vg_cu_result, cuStreamWaitEvent, (vg_cu_stream stream, vg_cu_event event, unsigned flags))               \
    X(vg_cu_result, cuEventCreate, (vg_cu_event *event, unsigned flags))                                       \
    X(vg_cu_result, cuEventRecord, (vg_cu_event event, vg_cu_stream stream))                                   \
    X(vg_cu_result, cuEventSynchronize, (vg_cu_event event))                                                   \
    X(vg_cu_result, cuEventDestroy_v2, (vg_cu_event event))                                                    \
    X(vg_cu_result, cuModuleLoadDataEx,                                                                        \
      (vg_cu_module *module, const void *image, unsigned option_count, int *options, void **option_values))    \
    X(vg_cu_result, cuModuleUnload, (vg_cu_module module))                                                     \
    X(vg_cu_result, cuModuleGetFunction, (vg_cu_function *function, vg_cu_module module, const char *name))    \
    X(vg_cu_result, cuFuncSetAttribute, (vg_cu_function function, int attribute, int value))                   \
    X(vg_cu_result, cuGraphCreate, (vg_cu_graph *graph, unsigned flags))                                       \
    X(vg_cu_result, cuGraphDestroy, (vg_cu_graph graph))                                                       \
    X(vg_cu_result, cuGraphAddKernelNode_v2,                                                                   \
      (vg_cu_graph_node *node, vg_cu_graph graph, const vg_cu_graph_node *dependencies,                        \
       size_t dependency_count, const vg_cu_kernel_node *kernel))                                              \
    X(vg_cu_result, cuGraphAddMemcpyNode,                                                                      \
      (vg_cu_graph_node *node, vg_cu_graph graph, const vg_cu_graph_node *dependencies,                        \
       size_t dependency_count, const vg_cu_copy_node *copy, vg_cu_context context))                           \
    X(vg_cu_result, cuGraphInstantiateWithFlags,                                                               \
      (vg_cu_graph_exec *executable, vg_cu_graph graph, unsigned long long flags))                             \
    X(vg_cu_result, cuGraphExecDestroy, (vg_cu_graph_exec executable))                                         \
    X(vg_cu_result, cuGraphExecKernelNodeSetParams_v2,                                                         \
      (vg_cu_graph_exec executable, vg_cu_graph_node node, const vg_cu_kernel_node *kernel))                   \
    X(vg_cu_result, cuGraphExecMemcpyNodeSetParams,                                                            \
      (vg_cu_graph_exec executable, vg_cu_graph_node node, const vg_cu_copy_node *copy,                        \
       vg_cu_context context))                                                                                 \
    X(vg_cu_result, cuGraphLaunch, (vg_cu_graph_exec executable, vg_cu_stream stream))                         \
    X(vg_cu_result, cuLaunchKernel,                                                                            \
      (vg_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,           \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, vg_cu_stream stream, void **parameters,      \
       void **extra))

#define VG_CUBLAS_FUNCTIONS(X)                                                                                 \
    X(vg_cublas_status, cublasCreate_v2, (vg_cublas_handle *handle))                                           \
    X(vg_cublas_status, cublasDestroy_v2, (vg_cublas_handle handle))                                           \
    X(vg_cublas_status, cublasSetStream_v2, (vg_cublas_handle handle, vg_cu_stream stream))                    \
    X(vg_cublas_status, cublasSetMathMode, (vg_cublas_handle handle, int mode))                                \
    X(const char *, cublasGetStatusName, (vg_cublas_status status))                                            \
    X(vg_cublas_status, cublasSgemmStridedBatched,                                                             \
      (vg_cublas_handle handle, int op_a, int op_b, int m, int n, int k, const float *alpha, const float *a,   \
       int lda, long long stride_a, const float *b, int ldb, long long stride_b, const float *beta, float *c,  \
       int ldc, long long stride_c, int batch))                                                                \
    X(vg_cublas_status, cublasDgemmStridedBatched,                                                             \
      (vg_cublas_handle handle, int op_a, int op_b, int m, int n, int k, const double *alpha, const double *a, \
       int lda, long long stride_a, const double *b, int ldb, long long stride_b, const double *beta,          \
       double *c, int ldc, long long stride_c, int batch))

#define VG_NVRTC_FUNCTIONS(X)                                                                                  \
    X(vg_nvrtc_result, nvrtcVersion, (int *major, int *minor))                                                 \
    X(const char *, nvrtcGetErrorString, (vg_nvrtc_result result))                                             \
    X(vg_nvrtc_result, nvrtcGetNumSupportedArchs, (int *count))                                                \
    X(vg_nvrtc_result, nvrtcGetSupportedArchs, (int *architectures))                                           \
    X(vg_nvrtc_result, nvrtcCreateProgram,                                                                     \
      (vg_nvrtc_program *program, const char *source, const char *name, int header_count,                      \
       const char *const *headers, const char *const *header_names))                                           \
    X(vg_nvrtc_result, nvrtcDestroyProgram, (vg_nvrtc_program *program))                                       \
    X(vg_nvrtc_result, nvrtcCompileProgram,                                                                    \
      (vg_nvrtc_program program, int option_count, const char *const *options))                                \
    X(vg_nvrtc_result, nvrtcGetProgramLogSize, (vg_nvrtc_program program, size_t *bytes))                      \
    X(vg_nvrtc_result, nvrtcGetProgramLog, (vg_nvrtc_program program, char *log))                              \
    X(vg_nvrtc_result, nvrtcGetPTXSize, (vg_nvrtc_program program, size_t *bytes))                             \
    X(vg_nvrtc_result, nvrtcGetPTX, (vg_nvrtc_program program, char *ptx))                                     \
    X(vg_nvrtc_result, nvrtcGetCUBINSize, (vg_nvrtc_program program, size_t *bytes))                           \
    X(vg_nvrtc_result, nvrtcGetCUBIN, (vg_nvrtc_program program, char *cubin))

#define VG_NCCL_FUNCTIONS(X)                                                                                   \
    X(const char *, ncclGetErrorString, (vg_nccl_result result))                                               \
    X(vg_nccl_result, ncclGetUniqueId, (vg_nccl_id *id))                                                       \
    X(vg_nccl_result, ncclCommInitRank, (vg_nccl_communicator *made, int ranks, vg_nccl_id id, int rank))      \
    X(vg_nccl_result, ncclCommDestroy, (vg_nccl_communicator communicator))                                    \
    X(vg_nccl_result, ncclCommAbort, (vg_nccl_communicator communicator))                                      \
    X(vg_nccl_result, ncclCommGetAsyncError, (vg_nccl_communicator communicator, vg_nccl_result *error))       \
    X(vg_nccl_result, ncclAllReduce,                                                                           \
      (const void *from, void *to, size_t count, int type, int operation, vg_nccl_communicator communicator,   \
       vg_cu_stream stream))
// clang-format on

#endif
