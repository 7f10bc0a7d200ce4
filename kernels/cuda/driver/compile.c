#include "kernels/cuda/driver/compile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "os/files.h"
#include "os/folders.h"
#include "os/locale.h"

enum { OPTIONS = 4, LARGEST_IMAGE = 64 << 20, MOST_ARCHITECTURES = 128 };

typedef struct image {
    char *bytes;
    size_t size;
} image;

int vg_nvrtc_version(const vg_nvrtc *nvrtc) {
    int major = 0, minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    return 1000 * major + 10 * minor;
}

// NVRTC lists them in ascending order.
int vg_nvrtc_architecture(const vg_nvrtc *nvrtc, int sm) {
    int count = 0, supported[MOST_ARCHITECTURES];
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) != VG_NVRTC_SUCCESS || count > MOST_ARCHITECTURES ||
        nvrtc->nvrtcGetSupportedArchs(supported) != VG_NVRTC_SUCCESS)
        return sm;
    while (count > 0 && supported[count - 1] > sm) count--;
    return count > 0 ? supported[count - 1] : sm;
}

// FNV-1a.
static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001B3;
    return hash;
}

static uint64_t hash_texts(uint64_t hash, const char *const *texts, int count) {
    for (int i = 0; i < count; i++) hash = hash_bytes(hash, texts[i], strlen(texts[i]) + 1);
    return hash;
}

// A cached file is a hash of its key and image, then the image. One that does not match is compiled again.
static char *read_cached(const char *path, uint64_t key) {
    size_t size;
    uint64_t stored;
    char *bytes = vg_read_small_file(path, LARGEST_IMAGE, &size);
    if (bytes && size > sizeof stored) {
        memcpy(&stored, bytes, sizeof stored);
        size -= sizeof stored;
        memmove(bytes, bytes + sizeof stored, size);
        if (stored == hash_bytes(key, bytes, size)) return bytes;
    }
    free(bytes);
    return NULL;
}

// A cache that cannot be written only costs time.
static void write_cached(const char *folder, const char *path, uint64_t key, image compiled) {
    uint64_t hash = hash_bytes(key, compiled.bytes, compiled.size);
    char *bytes = malloc(sizeof hash + compiled.size);
    if (!bytes) return;
    memcpy(bytes, &hash, sizeof hash);
    memcpy(bytes + sizeof hash, compiled.bytes, compiled.size);
    vg_make_private_folder(folder);
    vg_write_small_file(path, bytes, sizeof hash + compiled.size, 0600);
    free(bytes);
}

static image fetch(vg_nvrtc_program program, vg_nvrtc_result (*get_size)(vg_nvrtc_program, size_t *),
                   vg_nvrtc_result (*get)(vg_nvrtc_program, char *)) {
    image result = {0};
    if (get_size(program, &result.size) == VG_NVRTC_SUCCESS && result.size > 0)
        result.bytes = malloc(result.size);
    if (!result.bytes || get(program, result.bytes) == VG_NVRTC_SUCCESS) return result;
    free(result.bytes);
    return (image){0};
}

typedef struct compiler_call {
    const vg_nvrtc *nvrtc;
    vg_nvrtc_program program;
    const char *const *options;
    vg_nvrtc_result result;
} compiler_call;

static void call_compiler(void *argument) {
    compiler_call *call = argument;
    call->result = call->nvrtc->nvrtcCompileProgram(call->program, OPTIONS, call->options);
}

// Early releases of NVRTC 12 leave the thread's locale and the process's LC_NUMERIC at "C".
static vg_nvrtc_result compile_keeping_locale(const vg_nvrtc *nvrtc, vg_nvrtc_program program,
                                              const char *const *options) {
    compiler_call call = {nvrtc, program, options, VG_NVRTC_SUCCESS};
    vg_call_keeping_locale(call_compiler, &call);
    return call.result;
}

static image run_nvrtc(vg_context *ctx, const vg_nvrtc *nvrtc, const vg_compilation *job,
                       const char *const *options) {
    const vg_family_text *text = &vg_family_texts[job->family];
    vg_nvrtc_program program = NULL;
    vg_nvrtc_result result = nvrtc->nvrtcCreateProgram(
        &program, text->source, text->name, VG_KERNEL_HEADER_COUNT, vg_kernel_headers, vg_kernel_header_names);
    if (result == VG_NVRTC_SUCCESS) result = compile_keeping_locale(nvrtc, program, options);
    image compiled = {0};
    if (result == VG_NVRTC_SUCCESS)
        compiled = job->as_cubin ? fetch(program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN)
                                 : fetch(program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX);
    if (!compiled.bytes) {
        image log =
            program ? fetch(program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog) : (image){0};
        vg_fail(ctx, result == VG_NVRTC_ERROR_INVALID_OPTION ? VG_ERROR_UNSUPPORTED : VG_ERROR_DEVICE,
                "cuda: NVRTC cannot compile %s for sm_%d: %s: %s", text->name, job->sm,
                nvrtc->nvrtcGetErrorString(result ? result : VG_NVRTC_ERROR_OUT_OF_MEMORY),
                log.bytes ? log.bytes : "");
        free(log.bytes);
    }
    if (program) nvrtc->nvrtcDestroyProgram(&program);
    return compiled;
}

static void define_constants(const vg_compilation *job, char *option, size_t size) {
    const vg_layer *l = job->layer;
    if (l) {
        snprintf(
            option, size,
            "-DLAYER={%lld,%lld,%lld,{%lld,%lld,%lld},{%lld,%lld,%lld},{%lld,%lld,%lld},{%lld,%lld,%lld},%lld}",
            l->groups, l->group_in, l->group_out, l->kernel[0], l->kernel[1], l->kernel[2], l->stride[0],
            l->stride[1], l->stride[2], l->padding[0], l->padding[1], l->padding[2], l->dilation[0],
            l->dilation[1], l->dilation[2], l->reversed);
        return;
    }
    int length = snprintf(option, size, "-DCONSTANTS={");
    for (int i = 0; i < job->constant_count; i++)
        length += snprintf(option + length, size - (size_t)length, "%d,", job->constants[i]);
    snprintf(option + length, size - (size_t)length, "}");
}

char *vg_compile(vg_context *ctx, const vg_nvrtc *nvrtc, const vg_compilation *job) {
    char architecture[48], constants[16 + VG_MOST_CONSTANTS * sizeof "-2147483648"], path[VG_PATH_BYTES];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d", job->as_cubin ? "sm" : "compute",
             job->sm);
    define_constants(job, constants, sizeof constants);
    // Unless told not to, NVRTC lifts the whole process's stack limit while it works.
    const char *options[OPTIONS] = {architecture, job->dtype == VG_F64 ? "-Dreal=double" : "-Dreal=float",
                                    constants, "--modify-stack-limit=false"};
    if (!job->cache_folder) return run_nvrtc(ctx, nvrtc, job, options).bytes;

    const vg_family_text *text = &vg_family_texts[job->family];
    uint64_t key = hash_texts(0xCBF29CE484222325 + (uint64_t)vg_nvrtc_version(nvrtc), options, OPTIONS);
    key = hash_texts(hash_texts(key, vg_kernel_headers, VG_KERNEL_HEADER_COUNT), &text->source, 1);
    snprintf(path, sizeof path, "%s/%s-%016" PRIx64, job->cache_folder, text->name, key);
    char *cached = read_cached(path, key);
    if (cached) return cached;
    image compiled = run_nvrtc(ctx, nvrtc, job, options);
    if (compiled.bytes) write_cached(job->cache_folder, path, key, compiled);
    return compiled.bytes;
}
