// Loads each module on first use, and launches its kernels.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/driver/gpu.h"

typedef struct vg_loaded_module {
    struct vg_loaded_module *next;
    vg_family family;
    vg_dtype dtype;
    vg_layer layer; // all zeros for the generic module
    vg_cu_module handle;
} vg_loaded_module;

// What an earlier launch of the same kernel, type and layer has found.
typedef struct vg_known_function {
    struct vg_known_function *next;
    const char *kernel;
    vg_family family;
    vg_dtype dtype;
    vg_layer layer;
    vg_cu_function handle;
} vg_known_function;

// A driver refuses PTX from a newer NVRTC, but runs its machine code within one major version. Machine code
// must be for the GPU's own architecture, while PTX for an older one serves a GPU that NVRTC does not know yet.
static char *specialise(vg_gpu *gpu, const vg_launch *launch) {
    if (!gpu->nvrtc.nvrtcVersion && !vg_load_nvrtc(gpu->ctx, gpu->driver_version, &gpu->nvrtc)) return NULL;
    bool as_cubin = gpu->settings.forces_cubin || vg_nvrtc_version(&gpu->nvrtc) > gpu->driver_version;
    int sm = as_cubin ? gpu->sm : vg_nvrtc_architecture(&gpu->nvrtc, gpu->sm);
    vg_compilation job = {
        launch->family, launch->dtype, launch->layer, sm, as_cubin, gpu->settings.cache_folder};
    return vg_compile(gpu->ctx, &gpu->nvrtc, &job);
}

// The error becomes part of the device's note, and the generic kernels serve from here on.
static void stop_specialising(vg_gpu *gpu) {
    vg_context *ctx = gpu->ctx;
    size_t length = strlen(ctx->device_note);
    snprintf(ctx->device_note + length, sizeof ctx->device_note - length, "; generic kernels: %.200s",
             ctx->message);
    vg_clear_error(ctx);
    gpu->settings.specialises = false;
}

static vg_cu_module load(vg_gpu *gpu, const vg_loaded_module *key, const char *image) {
    char log[400] = "", what[480];
    int options[] = {VG_CU_JIT_ERROR_LOG_BUFFER, VG_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log}; // NOLINT(performance-no-int-to-ptr)
    vg_loaded_module *module = vg_take_record(gpu->ctx, sizeof *module, "cuda");
    if (!module) return NULL;
    *module = *key;
    vg_cu_result result =
        gpu->driver.cuModuleLoadDataEx(&module->handle, image, VG_COUNT_OF(options), options, values);
    snprintf(what, sizeof what, "loading the %s kernels%s%s%s", vg_family_texts[key->family].name,
             *log ? " (" : "", log, *log ? ")" : "");
    if (!vg_gpu_check(gpu, what, result)) {
        vg_give_record(gpu->ctx, module, sizeof *module);
        return NULL;
    }
    module->next = gpu->modules;
    gpu->modules = module;
    return module->handle;
}

// The generic f64 module leaves out the kernels that are the same for both types.
static vg_dtype generic_dtype(const vg_launch *launch) {
    char entry[80];
    snprintf(entry, sizeof entry, ".entry %s(", launch->kernel);
    return launch->dtype == VG_F64 && strstr(vg_family_texts[launch->family].f64_ptx, entry) ? VG_F64 : VG_F32;
}

static vg_cu_module module_for(vg_gpu *gpu, const vg_launch *launch) {
    bool specialised = launch->layer && gpu->settings.specialises;
    vg_loaded_module key = {.family = launch->family,
                            .dtype = specialised ? launch->dtype : generic_dtype(launch)};
    if (specialised) key.layer = *launch->layer;
    for (const vg_loaded_module *known = gpu->modules; known; known = known->next)
        if (known->family == key.family && known->dtype == key.dtype &&
            memcmp(&known->layer, &key.layer, sizeof key.layer) == 0)
            return known->handle;
    const vg_family_text *text = &vg_family_texts[key.family];
    if (!specialised) return load(gpu, &key, key.dtype == VG_F64 ? text->f64_ptx : text->f32_ptx);
    char *image = specialise(gpu, launch);
    vg_cu_module module = image ? load(gpu, &key, image) : NULL;
    free(image);
    if (module || gpu->settings.must_specialise || vg_error(gpu->ctx) == VG_ERROR_MEMORY) return module;
    stop_specialising(gpu);
    return module_for(gpu, launch);
}

// A driver that loads lazily takes the kernel's memory only when it is looked up.
static vg_cu_function function_for(vg_gpu *gpu, const vg_launch *launch) {
    vg_known_function key = {gpu->functions, launch->kernel, launch->family, launch->dtype, .handle = NULL};
    if (launch->layer) key.layer = *launch->layer;
    for (const vg_known_function *known = gpu->functions; known; known = known->next)
        if (known->family == key.family && known->dtype == key.dtype &&
            memcmp(&known->layer, &key.layer, sizeof key.layer) == 0 && strcmp(known->kernel, key.kernel) == 0)
            return known->handle;
    vg_cu_module module = module_for(gpu, launch);
    if (!module || !VG_DRIVER_CALL(gpu, cuModuleGetFunction, &key.handle, module, launch->kernel)) return NULL;
    vg_known_function *added = vg_take_record(gpu->ctx, sizeof *added, "cuda");
    if (!added) return NULL;
    *added = key;
    gpu->functions = added;
    return added->handle;
}

bool vg_gpu_check_type(vg_context *ctx, const char *what, vg_dtype dtype) {
    return VG_TYPE(dtype) & VG_F32_F64 ||
           vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s computes in f32 or f64, but was given %s", what,
                   vg_dtype_name(dtype));
}

void vg_gpu_launch(vg_context *ctx, vg_launch launch, const void *arguments, size_t bytes) {
    vg_gpu *gpu = vg_gpu_of(ctx);
    vg_gpu_check_type(ctx, launch.kernel, launch.dtype);
    if (launch.blocks > INT32_MAX)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "cuda: %s would need %" PRId64 " blocks, more than a grid holds",
                launch.kernel, launch.blocks);
    if (!vg_ok(ctx) || launch.blocks == 0 || !vg_gpu_enter(gpu)) return;
    if (launch.layer &&
        !vg_may_specialise(&gpu->self_test, launch.family, launch.dtype, launch.layer->reversed))
        launch.layer = NULL;
    vg_cu_function function = function_for(gpu, &launch);
    if (!function && vg_gpu_make_room(gpu)) function = function_for(gpu, &launch);
    void *extra[] = {VG_CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments, VG_CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &bytes, VG_CU_LAUNCH_PARAM_END};
    if (function)
        vg_gpu_check(gpu, launch.kernel,
                     gpu->driver.cuLaunchKernel(function, (unsigned)launch.blocks, 1, 1,
                                                launch.threads ? launch.threads : VG_BLOCK, 1, 1, 0,
                                                gpu->stream, NULL, extra));
    vg_gpu_leave(gpu);
}

bool vg_gpu_has_launched(const vg_gpu *gpu, const char *kernel, vg_dtype dtype) {
    for (const vg_known_function *known = gpu->functions; known; known = known->next)
        if (strcmp(known->kernel, kernel) == 0 && known->layer.groups == 0 &&
            generic_dtype(&(vg_launch){known->family, kernel, .dtype = known->dtype}) == dtype)
            return true;
    return false;
}

void vg_gpu_unload_modules(vg_gpu *gpu) {
    for (const vg_loaded_module *module = gpu->modules; module; module = module->next)
        gpu->driver.cuModuleUnload(module->handle);
}
