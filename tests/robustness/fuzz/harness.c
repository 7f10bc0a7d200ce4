// libFuzzer's entry points. VG_FUZZ_SCRATCH names an empty folder, in which the seeds are written to seeds/.
#include "tests/robustness/fuzz/harness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Above what an input of 4 KiB can rightly take: deflate gives 1032 times as much, and f64 eight times that.
enum { MEMORY_LIMIT = 96 << 20 };
static const char separator[] = "\n<PART>\n";
enum { SEPARATOR_BYTES = sizeof separator - 1 };

static vg_context *context;

void fail_requirement(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: not true: %s\n%s\n", file, line, condition, vg_error_message(context));
    abort();
}

unsigned take_byte(bytes *input) {
    if (input->size == 0) return 0;
    input->size--;
    return *input->data++;
}

bytes take_part(bytes *input) {
    unsigned char *end = memmem(input->data, input->size, separator, SEPARATOR_BYTES);
    bytes part = {input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = part.size + (end ? SEPARATOR_BYTES : 0);
    *input = (bytes){input->data + taken, input->size - taken};
    return part;
}

void add_seed(int mode, bytes first, bytes second) {
    static int count;
    char path[32];
    snprintf(path, sizeof path, "seeds/%03d", count++);
    FILE *stream = fopen(path, "wb");
    require(stream);
    if (mode != NO_MODE) fputc(mode, stream);
    fwrite(first.data, 1, first.size, stream);
    if (second.data) {
        fputs(separator, stream);
        fwrite(second.data, 1, second.size, stream);
    }
    require(fclose(stream) == 0);
}

static bytes lasting_bytes(size_t size) {
    static unsigned char store[1 << 20];
    static size_t used;
    require(size <= sizeof store - used);
    used += size;
    return (bytes){store + used - size, size};
}

bytes bytes_of_text(const char *text) {
    bytes copy = lasting_bytes(strlen(text));
    memcpy(copy.data, text, copy.size);
    return copy;
}

bytes bytes_of_file(const char *path) {
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    require(descriptor >= 0 && fstat(descriptor, &status) == 0);
    bytes content = lasting_bytes((size_t)status.st_size);
    require(read(descriptor, content.data, content.size) == status.st_size && close(descriptor) == 0);
    return content;
}

void write_file(const char *path, bytes content) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(write(descriptor, content.data, content.size) == (ssize_t)content.size && close(descriptor) == 0);
}

const char *const sample_names[SAMPLES] = {"a.weight", "scalar", "ma\xC3\x9F", "empty", "volume", "mask"};

void make_samples(vg_context *ctx, vg_tensor samples[SAMPLES]) {
    const vg_dtype dtypes[SAMPLES] = {VG_F32, VG_F64, VG_I32, VG_I64, VG_F32, VG_U8};
    const vg_shape shapes[SAMPLES] = {VG_SHAPE(2, 3),          VG_SCALAR,        VG_SHAPE(5), VG_SHAPE(0, 2),
                                      VG_SHAPE(2, 1, 2, 1, 2), VG_SHAPE(2, 2, 3)};
    for (int i = 0; i < SAMPLES; i++) samples[i] = vg_randint(ctx, dtypes[i], shapes[i], 0, 3);
}

// LeakSanitizer follows pointers through the heap, but not through mapped memory.
static void *allocate(void *user, size_t size) {
    (void)user;
    return aligned_alloc(64, size);
}

static void release(void *user, void *block, size_t size) {
    (void)user, (void)size;
    free(block);
}

vg_context *open_small_context(int64_t memory_limit) {
    vg_context *ctx =
        vg_context_create(&(vg_context_options){.device = "cpu",
                                                .isa = "portable",
                                                .threads = 1,
                                                .memory_limit = memory_limit,
                                                .allocator = {.allocate = allocate, .release = release}});
    require(vg_ok(ctx));
    return ctx;
}

bool check_outcome(vg_context *ctx, bool succeeded) {
    require(succeeded == vg_ok(ctx));
    require(succeeded == !*vg_error_message(ctx));
    require(vg_error(ctx) != VG_ERROR_MEMORY);
    vg_clear_error(ctx);
    return succeeded;
}

void check_tensor(vg_context *ctx, vg_tensor tensor) {
    if (!check_outcome(ctx, vg_is_valid(tensor))) return;
    int64_t count = vg_numel(tensor);
    vg_dtype dtype = vg_dtype_of(tensor) == VG_Q4_K ? VG_F32 : vg_dtype_of(tensor);
    void *values = malloc((size_t)(count * vg_dtype_size(dtype)) + 1);
    require(vg_read(tensor, dtype, values, count));
    free(values);
    vg_release(tensor);
}

void touch_text(const char *text) {
    volatile size_t length = text ? strlen(text) : 0;
    (void)length;
}

// libFuzzer's own paths must be absolute, since this leaves the folder that it started in.
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *scratch = getenv("VG_FUZZ_SCRATCH");
    require(scratch && chdir(scratch) == 0 && mkdir("seeds", 0700) == 0);
    context = open_small_context(MEMORY_LIMIT);
    prepare(context);
    require(vg_ok(context));
    return 0;
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static bool takes_memory(bytes input) {
    int64_t before = vg_memory_statistics(context).used_bytes;
    vg_seed(context, 0);
    vg_scope scope = vg_scope_begin(context);
    try_input(context, input);
    vg_scope_end(scope);
    require(vg_ok(context));
    return vg_memory_statistics(context).used_bytes > before;
}

// LeakSanitizer cannot see into the pools. A table of the context may grow once, but a leak grows each time.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bytes input = {(unsigned char *)data, size};
    int descriptor = lowest_free_descriptor();
    if (takes_memory(input)) require(!takes_memory(input));
    require(lowest_free_descriptor() == descriptor);
    return 0;
}
