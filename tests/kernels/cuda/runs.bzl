"""The tests that run under the stand-in driver. CMake reads this file too, so keep each on one line."""

# A name, then variables, a program and its arguments. Without the pool, the stand-in sees the bounds of every
# buffer. A run with VOXGRAD_CUDA_NVRTC=1 happens only where NVRTC is installed.
RUNS = {
    "test_cuda": "test_cuda",
    "test_cuda_libraries": "test_cuda_libraries",
    "test_cuda_sizes": "test_cuda_sizes",
    "test_cuda_uploads": "test_cuda_uploads",
    "cuda_parity": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 vg-parity 120 400000 4 8",
    "cuda_ops": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_ops",
    "cuda_elementwise": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_elementwise",
    "cuda_resample": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_resample",
    "cuda_modules": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_modules",
    "cuda_wrap": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_wrap",
    "cuda_threads": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_threads",
    "cuda_autograd": "VOXGRAD_CUDA_NVRTC=0 test_autograd",
    "cuda_custom": "VOXGRAD_CUDA_NVRTC=0 test_custom",
    "cuda_recompute": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_recompute",
    "cuda_conv": "VOXGRAD_CUDA_NVRTC=0 test_conv",
    "cuda_every_op": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_every_op",
    "cuda_q4k": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_q4k",
    "cuda_layers": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_layers",
    "cuda_optimizers": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_optimizers",
    "cuda_finetune": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_finetune",
    "cuda_resume": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 test_resume",
    "cuda_nccl": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_CUDA_POOL=0 VOXGRAD_NCCL=1 test_ranks",
    "cuda_verify": "VOXGRAD_CUDA_NVRTC=0 VOXGRAD_VERIFY=1 vg-parity 8 100000 2 8",
    "cuda_parity_specialised": "VOXGRAD_CUDA_NVRTC=1 VOXGRAD_CUDA_POOL=0 vg-parity 16 400000 2 8",
}
