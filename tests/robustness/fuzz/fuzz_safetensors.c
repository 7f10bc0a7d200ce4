// An input is a byte and a file. If the byte is odd, the file is a header and its data, and the header's length
// is filled in, so that a mutation may change that.
#include <stdlib.h>
#include <string.h>

#include "tests/robustness/fuzz/harness.h"

enum { WHOLE_FILE, IN_PARTS };

void prepare(vg_context *ctx) {
    vg_tensor samples[SAMPLES];
    make_samples(ctx, samples);
    const char *const metadata[] = {"format", "pt", "note", "\"quoted\"\n", NULL};
    for (int i = 0; i < SAMPLES; i++) {
        require(vg_safetensors_save(ctx, "seed", sample_names + i, (vg_tensors){samples + i, i ? 1 : SAMPLES},
                                    &(vg_safetensors_options){.metadata = i % 2 ? NULL : metadata}));
        bytes file = bytes_of_file("seed");
        uint64_t length;
        memcpy(&length, file.data, sizeof length);
        size_t start = sizeof length + length;
        add_seed(WHOLE_FILE, file, NO_BYTES);
        add_seed(IN_PARTS, (bytes){file.data + sizeof length, length},
                 (bytes){file.data + start, file.size - start});
    }
}

static void write_from_parts(const char *path, bytes input) {
    bytes header = take_part(&input);
    uint64_t length = header.size;
    size_t size = sizeof length + header.size + input.size;
    unsigned char *file = malloc(size);
    require(file);
    memcpy(mempcpy(mempcpy(file, &length, sizeof length), header.data, header.size), input.data, input.size);
    write_file(path, (bytes){file, size});
    free(file);
}

void try_input(vg_context *ctx, bytes input) {
    bool in_parts = take_byte(&input) % 2 == IN_PARTS;
    (in_parts ? write_from_parts : write_file)("input", input);
    vg_safetensors *file = vg_safetensors_open(ctx, "input");
    check_outcome(ctx, file);
    for (int64_t i = 0; i < vg_safetensors_count(file); i++) {
        require(vg_safetensors_has(file, vg_safetensors_name(file, i)));
        check_tensor(ctx, vg_safetensors_read(file, vg_safetensors_name(file, i)));
    }
    const char *key;
    for (int64_t i = 0; (key = vg_safetensors_metadata_key(file, i)); i++) {
        require(vg_safetensors_metadata(file, key));
        touch_text(vg_safetensors_metadata(file, key));
    }
    vg_safetensors_close(file);
}
