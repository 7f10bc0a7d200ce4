// An input is a GGUF file.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/robustness/fuzz/harness.h"

// AddressSanitizer does not know where a mapped file ends, so the linker sends the library's calls here, and
// the rest of the last page is poisoned.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_mmap64(void *address, size_t size, int protection, int flags, int descriptor, off_t offset);
int __real_munmap(void *address, size_t size);

static size_t rest_of_page(size_t size) {
    return -size % (size_t)getpagesize();
}

void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    char *mapped = __real_mmap64(address, size, protection, flags, descriptor, offset);
    if (descriptor >= 0 && mapped != MAP_FAILED) __asan_poison_memory_region(mapped + size, rest_of_page(size));
    return mapped;
}

int __wrap_munmap(void *address, size_t size) {
    __asan_unpoison_memory_region((char *)address + size, rest_of_page(size));
    return __real_munmap(address, size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void prepare(vg_context *ctx) {
    vg_tensor samples[SAMPLES];
    make_samples(ctx, samples);
    samples[SAMPLES - 1] = vg_q4k_quantize(vg_randn(ctx, VG_F32, VG_SHAPE(2, 3, 5)));
    const char *const metadata[] = {"general.name", "seed", NULL};
    for (int i = 0; i < SAMPLES; i++) {
        require(vg_gguf_save(ctx, "seed", sample_names + i, (vg_tensors){samples + i, i ? 1 : SAMPLES},
                             &(vg_gguf_options){.metadata = i % 2 ? NULL : metadata, .alignment = i ? 8 : 0}));
        add_seed(NO_MODE, bytes_of_file("seed"), NO_BYTES);
    }
}

static void read_value(vg_gguf_value value) {
    require(value.kind != VG_GGUF_ABSENT);
    if (value.kind == VG_GGUF_STRING) require(value.text[value.length] == '\0');
    touch_text(value.text);
    for (int64_t i = 0; value.kind == VG_GGUF_ARRAY && i < value.length; i++)
        read_value(vg_gguf_element(value, i));
    require(vg_gguf_element(value, value.length).kind == VG_GGUF_ABSENT);
}

void try_input(vg_context *ctx, bytes input) {
    write_file("input", input);
    vg_gguf *file = vg_gguf_open(ctx, "input");
    check_outcome(ctx, file);
    for (int64_t i = 0; i < vg_gguf_count(file); i++) {
        require(vg_gguf_has(file, vg_gguf_name(file, i)));
        check_tensor(ctx, vg_gguf_read(file, vg_gguf_name(file, i)));
    }
    const char *key;
    for (int64_t i = 0; (key = vg_gguf_metadata_key(file, i)); i++)
        read_value(vg_gguf_metadata_value(file, key));
    vg_gguf_close(file);
}
