// Modules, their functions, and the checks that a launch passes before it is queued.
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/stand_in/device.h"
#include "tests/support/stand_in/ptx.h"

VG_DRIVER_FUNCTIONS(DECLARE_EXPORTED)

struct CUfunc_st {
    object header;
    const ptx_kernel *kernel;
    int sm, allowed_shared_bytes; // the dynamic ones
};

struct CUmod_st {
    object header;
    const ptx_program *program;
    int sm;
    vg_cu_function functions[]; // each made when it is first asked for
};

static void write_error_log(const char *text, unsigned option_count, const int *options, void **values) {
    char *log = NULL;
    void **size = NULL;
    for (unsigned index = 0; index < option_count; index++) {
        if (options[index] == VG_CU_JIT_ERROR_LOG_BUFFER) log = values[index];
        if (options[index] == VG_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) size = &values[index];
    }
    if (!log || !size || !*size) return;
    snprintf(log, (unsigned)(uintptr_t)*size, "%s", text);
    *size = (void *)strlen(log); // NOLINT(performance-no-int-to-ptr): the option's value is a number
}

// A CUBIN keeps its architecture in the ELF header's flags: in their second byte from version 8 of NVIDIA's ABI
// on, and in their first before that.
static int sm_of_cubin(const unsigned char *image) {
    enum { ABI_VERSION = 8, FLAGS = 48 };
    return image[FLAGS + (image[ABI_VERSION] >= 8)];
}

static int64_t sm_of_ptx(const char *text) {
    static const char directive[] = ".target sm_";
    const char *found = strstr(text, directive);
    return found ? strtol(found + strlen(directive), NULL, 10) : 0;
}

vg_cu_result cuModuleLoadDataEx(vg_cu_module *module, const void *image, unsigned option_count, int *options,
                                void **option_values) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result && (!module || !image)) result = VG_CU_ERROR_INVALID_VALUE;
    if (result) return stand_in_leave(result);
    const ptx_program *program = NULL;
    if (!strncmp(image, "\177ELF", 4)) {
        stand_in_totals.last_cubin_sm = sm_of_cubin(image);
        result = stand_in_report(VG_CU_ERROR_NO_BINARY_FOR_GPU, "the stand-in runs PTX, not a CUBIN");
    } else {
        stand_in_totals.last_ptx_sm = sm_of_ptx(image);
        result = load_program(image, driver_version(), &program);
    }
    write_error_log(result ? last_report() : "", option_count, options, option_values);
    if (result || !program) return stand_in_leave(result);
    *module = stand_in_new_object(MODULE, sizeof **module + (size_t)program->kernel_count * sizeof(void *));
    (*module)->program = program;
    (*module)->sm = (int)stand_in_totals.last_ptx_sm;
    stand_in_totals.modules_loaded++;
    stand_in_totals.live_modules++;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuModuleUnload(vg_cu_module module) {
    int result = stand_in_enter(__func__, GIVING_BACK);
    if (!result) result = stand_in_check_object(module, MODULE);
    if (result) return stand_in_leave(result);
    module->header.kind = DEAD;
    for (int index = 0; index < module->program->kernel_count; index++)
        if (module->functions[index]) module->functions[index]->header.kind = DEAD;
    stand_in_totals.live_modules--;
    return stand_in_leave(sticky_error);
}

vg_cu_result cuModuleGetFunction(vg_cu_function *function, vg_cu_module module, const char *name) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(module, MODULE);
    if (result) return stand_in_leave(result);
    stand_in_totals.function_lookups++;
    for (int index = 0; index < module->program->kernel_count; index++) {
        if (strcmp(module->program->kernels[index].name, name) != 0) continue;
        if (!module->functions[index]) {
            module->functions[index] = stand_in_new_object(FUNCTION, sizeof **function);
            module->functions[index]->allowed_shared_bytes =
                MOST_SHARED_BYTES - module->program->kernels[index].shared_bytes;
        }
        *function = module->functions[index];
        (*function)->kernel = &module->program->kernels[index];
        (*function)->sm = module->sm;
        return stand_in_leave(VG_CU_SUCCESS);
    }
    return stand_in_leave(stand_in_report(VG_CU_ERROR_NOT_FOUND, "the module has no kernel %s", name));
}

// From sm_80 on, the system keeps 1 KiB of each block's shared memory.
vg_cu_result cuFuncSetAttribute(vg_cu_function function, int attribute, int value) {
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = stand_in_check_object(function, FUNCTION);
    if (result) return stand_in_leave(result);
    int most = shared_bytes_per_multiprocessor() - (device_sm() >= 80) * 1024 - function->kernel->shared_bytes;
    if (attribute != VG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 || value > most)
        return stand_in_leave(stand_in_report(VG_CU_ERROR_INVALID_VALUE, "kernel %s: attribute %d cannot be %d",
                                              function->kernel->name, attribute, value));
    function->allowed_shared_bytes = value;
    return stand_in_leave(VG_CU_SUCCESS);
}

static const char *broken_limit(vg_cu_function function, const ptx_launch *launch) {
    static const unsigned largest_grid[] = {INT32_MAX, 65535, 65535}, largest_block[] = {1024, 1024, 64};
    const ptx_kernel *kernel = launch->kernel;
    for (int axis = 0; axis < 3; axis++) {
        if (!launch->grid[axis] || !launch->block[axis]) return "a size is zero";
        if (launch->grid[axis] > largest_grid[axis]) return "the grid is too large";
        if (launch->block[axis] > largest_block[axis]) return "the block is too large";
        if (kernel->required_block[axis] && launch->block[axis] != (unsigned)kernel->required_block[axis])
            return "the block differs from .reqntid";
    }
    unsigned threads = launch->block[0] * launch->block[1] * launch->block[2];
    if (threads > MOST_THREADS) return "the block is too large";
    if (threads > (unsigned)kernel->most_threads) return "the block is larger than .maxntid";
    if (launch->shared_bytes > (unsigned)function->allowed_shared_bytes) return "too much shared memory";
    return NULL;
}

static int check_limits(vg_cu_function function, const ptx_launch *launch) {
    const char *broken = broken_limit(function, launch);
    if (!broken) return VG_CU_SUCCESS;
    const unsigned *grid = launch->grid, *block = launch->block;
    return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "kernel %s, grid (%u,%u,%u), block (%u,%u,%u): %s",
                           launch->kernel->name, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                           broken);
}

static int copy_arguments(ptx_launch *launch, void **parameters, void **extra) {
    const ptx_kernel *kernel = launch->kernel;
    if (parameters && extra) return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "arguments are given twice");
    if (kernel->image_bytes) memcpy(launch->image, kernel->image, (size_t)kernel->image_bytes);
    if (parameters) {
        for (int index = 0; index < kernel->parameter_count; index++)
            memcpy(launch->image + kernel->variables[index].storage, parameters[index],
                   kernel->variables[index].bytes);
        return VG_CU_SUCCESS;
    }
    const void *buffer = NULL;
    size_t bytes = 0;
    for (; extra && extra[0] != VG_CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == VG_CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == VG_CU_LAUNCH_PARAM_BUFFER_SIZE)
            bytes = *(const size_t *)extra[1];
        else
            return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "unknown launch option %p", extra[0]);
    }
    if (!buffer) bytes = 0;
    if (bytes != (size_t)kernel->parameter_bytes)
        return stand_in_report(VG_CU_ERROR_INVALID_VALUE, "kernel %s takes %d bytes of arguments, but got %zu",
                               kernel->name, kernel->parameter_bytes, bytes);
    if (bytes) memcpy(launch->image, buffer, bytes);
    return VG_CU_SUCCESS;
}

static int run_faulty_launch(void *launch) {
    return stand_in_report(VG_CU_ERROR_ILLEGAL_ADDRESS, "kernel %s: a fault, as STAND_IN_FAULTY asks",
                           ((const ptx_launch *)launch)->kernel->name);
}

static int run_queued_launch(void *data) {
    const ptx_launch *launch = data;
    note_kernel_traffic(launch->kernel->name, launch->image, (size_t)launch->kernel->parameter_bytes);
    stand_in_totals.launches_run++;
    return stand_in_is_dry() && !sampled_blocks() ? VG_CU_SUCCESS : run_launch(launch);
}

int prepare_launch(const vg_cu_kernel_node *kernel, ptx_launch **prepared) {
    int result = stand_in_check_object(kernel->function, FUNCTION);
    if (result) return result;
    ptx_launch *launch = must_exist(malloc(sizeof *launch + (size_t)kernel->function->kernel->image_bytes));
    *launch = (ptx_launch){kernel->function->kernel,
                           {kernel->grid_x, kernel->grid_y, kernel->grid_z},
                           {kernel->block_x, kernel->block_y, kernel->block_z},
                           .shared_bytes = kernel->shared_bytes};
    result = check_limits(kernel->function, launch);
    if (!result) result = copy_arguments(launch, kernel->parameters, kernel->extra);
    if (result)
        free(launch);
    else
        *prepared = launch;
    return result;
}

ptx_launch *duplicate_launch(const ptx_launch *launch) {
    size_t bytes = sizeof *launch + (size_t)launch->kernel->image_bytes;
    return memcpy(must_exist(malloc(bytes)), launch, bytes);
}

int queue_launch(vg_cu_function function, ptx_launch *launch, vg_cu_stream stream) {
    launch->is_wrong = stand_in_lists("STAND_IN_WRONG", function->kernel->name, function->sm);
    bool is_faulty = stand_in_lists("STAND_IN_FAULTY", function->kernel->name, function->sm);
    int result = stand_in_enqueue(stream, is_faulty ? run_faulty_launch : run_queued_launch, launch);
    if (!result) stand_in_totals.launches++;
    return result;
}

vg_cu_result cuLaunchKernel(vg_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                            vg_cu_stream stream, void **parameters, void **extra) {
    vg_cu_kernel_node kernel = {function, grid_x,  grid_y,       grid_z,     block_x,
                                block_y,  block_z, shared_bytes, parameters, .extra = extra};
    ptx_launch *launch = NULL;
    int result = stand_in_enter(__func__, USUAL);
    if (!result) result = prepare_launch(&kernel, &launch);
    return stand_in_leave(launch ? queue_launch(function, launch, stream) : result);
}
