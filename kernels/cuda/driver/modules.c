// Loads each module on first use, and finds its kernels.
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/driver/gpu.h"

// What tells the modules of one family apart. The layer is all zeros unless the module is specialised for it.
typedef struct variant {
    vg_dtype dtype;
    int constant_count;
    vg_layer layer;
    int constants[VG_MOST_CONSTANTS];
} variant;

typedef struct vg_loaded_module {
    struct vg_loaded_module *next;
    vg_family family;
    variant variant;
    vg_cu_module handle;
} vg_loaded_module;

// What an earlier launch of the same kernel and variant has found.
typedef struct vg_known_function {
    struct vg_known_function *next;
    const char *kernel;
    variant variant;
    vg_cu_function handle;
} vg_known_function;

static variant variant_of(const vg_launch *launch) {
    variant v = {launch->dtype, .constant_count = launch->constant_count};
    if (launch->layer) v.layer = *launch->layer;
    if (launch->constants) memcpy(v.constants, launch->constants, (size_t)v.constant_count * sizeof(int));
    return v;
}

static bool is_same(const variant *a, const variant *b) {
    return a->dtype == b->dtype && a->constant_count == b->constant_count &&
           memcmp(a->constants, b->constants, (size_t)a->constant_count * sizeof(int)) == 0 &&
           (a->constant_count > 0 || memcmp(&a->layer, &b->layer, sizeof a->layer) == 0);
}

static bool load_nvrtc(vg_gpu *gpu) {
    return gpu->nvrtc.nvrtcVersion || vg_load_nvrtc(gpu->ctx, gpu->driver_version, &gpu->nvrtc);
}

// A driver refuses PTX from a newer NVRTC, but runs its machine code within one major version. Machine code
// must be for the GPU's own architecture, while PTX for an older one serves a GPU that NVRTC does not know yet.
static char *specialise(vg_gpu *gpu, const vg_launch *launch) {
    if (!load_nvrtc(gpu)) return NULL;
    bool as_cubin = gpu->settings.forces_cubin || vg_nvrtc_version(&gpu->nvrtc) > gpu->driver_version;
    int sm = as_cubin ? gpu->sm : vg_nvrtc_architecture(&gpu->nvrtc, gpu->sm);
    vg_compilation job = {
        launch->family,    launch->dtype,         launch->layer, sm, as_cubin, gpu->settings.cache_folder,
        launch->constants, launch->constant_count};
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

bool vg_gpu_can_compile(vg_gpu *gpu) {
    if (gpu->settings.specialises && vg_ok(gpu->ctx) && !load_nvrtc(gpu) && !gpu->settings.must_specialise)
        stop_specialising(gpu);
    return gpu->settings.specialises && gpu->nvrtc.nvrtcVersion;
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
    const vg_family_text *text = &vg_family_texts[launch->family];
    bool has_generic = text->f32_ptx, is_generic = has_generic && !(launch->layer && gpu->settings.specialises);
    vg_loaded_module key = {.family = launch->family,
                            .variant =
                                is_generic ? (variant){.dtype = generic_dtype(launch)} : variant_of(launch)};
    for (const vg_loaded_module *known = gpu->modules; known; known = known->next)
        if (known->family == key.family && is_same(&known->variant, &key.variant)) return known->handle;
    if (is_generic) return load(gpu, &key, key.variant.dtype == VG_F64 ? text->f64_ptx : text->f32_ptx);
    char *image = specialise(gpu, launch);
    vg_cu_module module = image ? load(gpu, &key, image) : NULL;
    free(image);
    if (module || !has_generic || gpu->settings.must_specialise || vg_error(gpu->ctx) == VG_ERROR_MEMORY)
        return module;
    stop_specialising(gpu);
    return module_for(gpu, launch);
}

vg_cu_function vg_gpu_known_function(const vg_gpu *gpu, const vg_launch *launch) {
    variant wanted = variant_of(launch);
    for (const vg_known_function *known = gpu->functions[launch->family]; known; known = known->next)
        if (is_same(&known->variant, &wanted) && strcmp(known->kernel, launch->kernel) == 0)
            return known->handle;
    return NULL;
}

// A driver that loads lazily takes the kernel's memory only when it is looked up.
vg_cu_function vg_gpu_function(vg_gpu *gpu, const vg_launch *launch) {
    vg_known_function key = {gpu->functions[launch->family], launch->kernel, variant_of(launch), NULL};
    if ((key.handle = vg_gpu_known_function(gpu, launch))) return key.handle;
    vg_cu_module module = module_for(gpu, launch);
    if (!module || !VG_DRIVER_CALL(gpu, cuModuleGetFunction, &key.handle, module, launch->kernel)) return NULL;
    if (launch->shared_bytes &&
        !VG_DRIVER_CALL(gpu, cuFuncSetAttribute, key.handle, VG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        launch->shared_bytes))
        return NULL;
    vg_known_function *added = vg_take_record(gpu->ctx, sizeof *added, "cuda");
    if (!added) return NULL;
    *added = key;
    gpu->functions[launch->family] = added;
    return added->handle;
}

bool vg_gpu_has_launched(const vg_gpu *gpu, const char *kernel, vg_dtype dtype) {
    for (vg_family family = 0; family < VG_FAMILY_COUNT; family++)
        for (const vg_known_function *known = gpu->functions[family]; known; known = known->next)
            if (strcmp(known->kernel, kernel) == 0 && known->variant.layer.groups == 0 &&
                (!vg_family_texts[family].f32_ptx ||
                 generic_dtype(&(vg_launch){family, kernel, .dtype = known->variant.dtype}) == dtype))
                return true;
    return false;
}

void vg_gpu_unload_modules(vg_gpu *gpu) {
    for (const vg_loaded_module *module = gpu->modules; module; module = module->next)
        gpu->driver.cuModuleUnload(module->handle);
}
