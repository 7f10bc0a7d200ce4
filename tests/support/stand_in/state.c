// The lock, the device and its primary context, handles, and the controls that tests use.
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/stand_in/device.h"
#include "tests/support/stand_in/results.h"

VG_DRIVER_FUNCTIONS(DECLARE_EXPORTED)
EXPORTED vg_cu_result cuCtxGetCurrent(vg_cu_context *context);
EXPORTED vg_cu_result cuGetExportTable(const void **table, const void *identifier);

enum { REPORT_BYTES = 768, DEEPEST_CONTEXT_STACK = 256 };

struct CUctx_st {
    char unused;
};

stand_in_counters stand_in_totals;
int sticky_error;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primary_context;
static _Thread_local int pushed_contexts;
static bool initialised, is_dry;
static const char *current_function;
static char report_text[REPORT_BYTES];
static int injected_error, sample;
static int64_t memory_limit = -1, calls_until_failure, failures_left;
static object *newest_object, *newest_of_released_context;

void *must_exist(void *pointer) {
    if (pointer) return pointer;
    fputs("stand-in driver: the host is out of memory\n", stderr);
    abort();
}

int stand_in_report(int result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report_text, sizeof report_text, format, arguments); // NOLINT(clang-analyzer-valist.*): started
    va_end(arguments);
    fprintf(stderr, "stand-in driver, in %s: %s\n", current_function, report_text);
    return result;
}

const char *last_report(void) {
    return report_text;
}

int stand_in_enter(const char *function, int needs) {
    pthread_mutex_lock(&lock);
    current_function = function;
    if (needs & COUNTED) {
        stand_in_totals.calls++;
        if (calls_until_failure > 0 && --calls_until_failure == 0) {
            calls_until_failure = --failures_left > 0;
            return injected_error;
        }
    }
    if (needs & NEEDS_INIT && !initialised) return VG_CU_ERROR_NOT_INITIALIZED;
    if (needs & NEEDS_CONTEXT && !(pushed_contexts && stand_in_totals.live_retains))
        return stand_in_report(VG_CU_ERROR_INVALID_CONTEXT, "%s needs a current context", function);
    return needs & NEEDS_HEALTH ? sticky_error : VG_CU_SUCCESS;
}

int stand_in_leave(int result) {
    pthread_mutex_unlock(&lock);
    return result;
}

void *stand_in_new_object(object_kind kind, size_t bytes) {
    object *created = must_exist(calloc(1, bytes));
    *created = (object){newest_object, kind};
    return newest_object = created;
}

int stand_in_check_object(const void *handle, object_kind kind) {
    if (handle && ((const object *)handle)->kind == kind) return VG_CU_SUCCESS;
    return stand_in_report(VG_CU_ERROR_INVALID_HANDLE, "a handle is null, destroyed or of another kind");
}

int setting(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    return text && *text ? (int)strtol(text, NULL, 10) : otherwise;
}

int driver_version(void) {
    return setting("STAND_IN_DRIVER_VERSION", 13000);
}

int device_sm(void) {
    return setting("STAND_IN_SM", 80);
}

bool stand_in_is_dry(void) {
    return is_dry;
}

int sampled_blocks(void) {
    return sample;
}

bool stand_in_lists(const char *variable, const char *kernel, int sm) {
    const char *listed = is_dry ? NULL : getenv(variable);
    if (!listed) return false;
    char list[256], plain[128], targeted[128];
    snprintf(list, sizeof list, ",%s,", listed);
    snprintf(plain, sizeof plain, ",%s,", kernel);
    snprintf(targeted, sizeof targeted, ",%s@%d,", kernel, sm);
    return strstr(list, plain) || strstr(list, targeted);
}

static int64_t total_memory(void) {
    return (int64_t)setting("STAND_IN_MEMORY_MIB", 80 << 10) << 20;
}

bool stand_in_exceeds_memory(size_t bytes) {
    return stand_in_totals.live_bytes + (int64_t)bytes > (memory_limit >= 0 ? memory_limit : total_memory());
}

vg_cu_result cuInit(unsigned flags) {
    int result = stand_in_enter(__func__, COUNTED);
    if (!result && flags) result = VG_CU_ERROR_INVALID_VALUE;
    if (!result && !setting("STAND_IN_DEVICES", 1)) result = VG_CU_ERROR_NO_DEVICE;
    if (!result) initialised = true;
    return stand_in_leave(result);
}

static int answer(int result, int *place, int value) {
    if (!result && !place) result = VG_CU_ERROR_INVALID_VALUE;
    if (!result) *place = value;
    return stand_in_leave(result);
}

vg_cu_result cuDriverGetVersion(int *version) {
    return answer(stand_in_enter(__func__, COUNTED), version, driver_version());
}

vg_cu_result cuGetErrorName(vg_cu_result error, const char **name) {
#define NAMED(suffix) {VG_CU_##suffix, "CUDA_" #suffix},
    static const struct {
        int code;
        const char *name;
    } names[] = {STAND_IN_RESULTS(NAMED) STAND_IN_RESULTS_OF_CUDA_13(NAMED)};
    *name = NULL;
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (names[index].code == error) *name = names[index].name;
    return *name ? VG_CU_SUCCESS : VG_CU_ERROR_INVALID_VALUE;
}

static int enter_device(const char *function, int needs, vg_cu_device device) {
    int result = stand_in_enter(function, needs | NEEDS_INIT);
    return !result && device != 0 ? VG_CU_ERROR_INVALID_DEVICE : result;
}

vg_cu_result cuDeviceGetCount(int *count) {
    return answer(enter_device(__func__, COUNTED, 0), count, 1);
}

vg_cu_result cuDeviceGet(vg_cu_device *device, int ordinal) {
    return answer(enter_device(__func__, COUNTED, ordinal), device, 0);
}

vg_cu_result cuDeviceGetName(char *name, int capacity, vg_cu_device device) {
    int result = enter_device(__func__, COUNTED, device);
    if (!result && (!name || capacity <= 0)) result = VG_CU_ERROR_INVALID_VALUE;
    if (!result) snprintf(name, (size_t)capacity, "voxgrad stand-in");
    return stand_in_leave(result);
}

// As on an A100 and an H100, and otherwise as on a GeForce card of the architecture.
int shared_bytes_per_multiprocessor(void) {
    int sm = device_sm();
    return (sm < 80 ? 64 : sm == 80 ? 164 : sm == 90 || sm == 100 ? 228 : 100) << 10;
}

static int attribute_value(int attribute) {
    switch (attribute) {
    case VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device_sm() / 10;
    case VG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device_sm() % 10;
    case VG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return setting("STAND_IN_MULTIPROCESSORS", device_sm() == 80 ? 108 : device_sm() == 90 ? 132 : 128);
    case VG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return shared_bytes_per_multiprocessor();
    default: return -1;
    }
}

vg_cu_result cuDeviceGetAttribute(int *value, int attribute, vg_cu_device device) {
    int result = enter_device(__func__, COUNTED, device);
    if (!result && attribute_value(attribute) < 0)
        result = stand_in_report(VG_CU_ERROR_INVALID_VALUE, "unknown device attribute %d", attribute);
    return answer(result, value, attribute_value(attribute));
}

vg_cu_result cuDeviceTotalMem_v2(size_t *bytes, vg_cu_device device) {
    int result = enter_device(__func__, COUNTED, device);
    if (!result && !bytes) result = VG_CU_ERROR_INVALID_VALUE;
    if (!result) *bytes = (size_t)total_memory();
    return stand_in_leave(result);
}

vg_cu_result cuDevicePrimaryCtxRetain(vg_cu_context *context, vg_cu_device device) {
    int result = enter_device(__func__, COUNTED, device);
    if (result) return stand_in_leave(result);
    stand_in_totals.live_retains++;
    sample = setting("STAND_IN_SAMPLE", 0);
    is_dry = setting("STAND_IN_DRY", 0) || sample;
    *context = &primary_context;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuDevicePrimaryCtxRelease_v2(vg_cu_device device) {
    int result = enter_device(__func__, 0, device);
    if (!result && !stand_in_totals.live_retains)
        result = stand_in_report(VG_CU_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (result || --stand_in_totals.live_retains) return stand_in_leave(result);
    finish_all_streams();
    release_all_memory();
    for (object *at = newest_object; at != newest_of_released_context; at = at->older) at->kind = DEAD;
    newest_of_released_context = newest_object;
    sticky_error = VG_CU_SUCCESS;
    return stand_in_leave(VG_CU_SUCCESS);
}

vg_cu_result cuCtxPushCurrent_v2(vg_cu_context context) {
    int result = stand_in_enter(__func__, COUNTED | NEEDS_INIT);
    if (!result && (context != &primary_context || !stand_in_totals.live_retains))
        result = stand_in_report(VG_CU_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (!result && pushed_contexts == DEEPEST_CONTEXT_STACK)
        result = stand_in_report(VG_CU_ERROR_INVALID_CONTEXT, "contexts are pushed and never popped");
    if (!result) pushed_contexts++;
    return stand_in_leave(result);
}

vg_cu_result cuCtxPopCurrent_v2(vg_cu_context *context) {
    int result = stand_in_enter(__func__, NEEDS_INIT);
    if (!result && !pushed_contexts) result = stand_in_report(VG_CU_ERROR_INVALID_CONTEXT, "no context to pop");
    if (!result) pushed_contexts--;
    if (context) *context = result ? NULL : &primary_context;
    return stand_in_leave(result);
}

vg_cu_result cuCtxGetCurrent(vg_cu_context *context) {
    int result = stand_in_enter(__func__, NEEDS_INIT);
    *context = pushed_contexts ? &primary_context : NULL;
    return stand_in_leave(result);
}

// NVRTC asks for the driver's private tables, and does without them.
vg_cu_result cuGetExportTable(const void **table, const void *identifier) {
    (void)identifier;
    *table = NULL;
    return VG_CU_ERROR_NOT_SUPPORTED;
}

static const char *last_fault(void) {
    static _Thread_local char copy[REPORT_BYTES];
    stand_in_enter(__func__, 0);
    memcpy(copy, report_text, sizeof copy);
    stand_in_leave(0);
    return copy;
}

static stand_in_counters counters(void) {
    stand_in_enter(__func__, 0);
    stand_in_counters copy = stand_in_totals;
    stand_in_leave(0);
    return copy;
}

static void limit_memory(int64_t bytes) {
    stand_in_enter(__func__, 0);
    memory_limit = bytes;
    stand_in_leave(0);
}

static void fail_calls(int64_t nth, int64_t count, int code) {
    stand_in_enter(__func__, 0);
    calls_until_failure = nth;
    failures_left = count;
    injected_error = code;
    stand_in_leave(0);
}

static void fail_call(int64_t nth, int code) {
    fail_calls(nth, 1, code);
}

static void fault(int code) {
    stand_in_enter(__func__, 0);
    sticky_error = code;
    stand_in_leave(0);
}

EXPORTED const stand_in_controls stand_in_control = {last_fault, counters, limit_memory,       fail_call,
                                                     fail_calls, fault,    finish_last_upload, watch_traffic};

static void print_counters(void) {
#define PRINT(name) fprintf(stderr, "stand-in %s %" PRId64 "\n", #name, stand_in_totals.name)
    PRINT(calls);
    PRINT(launches);
    PRINT(gemms);
    PRINT(unaligned_gemms);
    PRINT(graphs_instantiated);
    PRINT(graph_updates);
    PRINT(graph_launches);
    PRINT(graph_kernels);
    PRINT(graph_copies);
    PRINT(copies_to_device);
    PRINT(bytes_to_device);
    PRINT(copies_to_host);
    PRINT(bytes_to_host);
    PRINT(stream_waits);
    PRINT(event_waits);
    PRINT(allocations);
    PRINT(modules_loaded);
    PRINT(function_lookups);
    PRINT(thread_instructions);
    PRINT(f64_instructions);
    PRINT(mma_instructions);
    PRINT(shared_wavefronts);
    PRINT(ideal_shared_wavefronts);
    PRINT(global_sectors);
    PRINT(ideal_global_sectors);
}

// The library is linked so that dlclose leaves it loaded, so this runs when the process ends.
__attribute__((destructor)) static void end_process(void) {
    if (setting("STAND_IN_REPORT", 0)) print_counters();
    if (stand_in_totals.launches || !setting("STAND_IN_REQUIRE_LAUNCH", 0)) return;
    fputs("stand-in driver: no kernel was launched, and STAND_IN_REQUIRE_LAUNCH is set\n", stderr);
    fflush(NULL);
    _exit(EXIT_FAILURE);
}
