// An input is an npy file and an npz file.
#include <string.h>

#include "io/zip/records.h"
#include "tests/robustness/fuzz/harness.h"

static bytes replaced(bytes content, const char *old, const char *new) {
    unsigned char *found = memmem(content.data, content.size, old, strlen(old));
    require(found && strlen(old) == strlen(new));
    for (size_t i = 0; new[i]; i++) found[i] = (unsigned char)new[i];
    return content;
}

// The library always writes the zip64 end records, and NumPy only for a large archive.
static bytes without_wide_end(bytes archive) {
    vg_zip_wide_end wide;
    size_t start = archive.size - sizeof(vg_zip_end) - sizeof(vg_zip_locator) - sizeof wide;
    memcpy(&wide, archive.data + start, sizeof wide);
    require(wide.signature == VG_ZIP_WIDE_END);
    const vg_zip_end end = {VG_ZIP_END, .count_on_disk = (uint16_t)wide.count, .count = (uint16_t)wide.count,
                            .directory_bytes = (uint32_t)wide.directory_bytes,
                            .directory_position = (uint32_t)wide.directory_position};
    memcpy(archive.data + start, &end, sizeof end);
    return (bytes){archive.data, start + sizeof end};
}

void prepare(vg_context *ctx) {
    vg_tensor samples[SAMPLES];
    make_samples(ctx, samples);
    for (int i = 0; i < SAMPLES; i++) {
        require(vg_npy_write(samples[i], "seed.npy"));
        require(vg_npz_save(ctx, "seed.npz", sample_names + i, (vg_tensors){samples + i, i < 2 ? 2 : 1},
                            &(vg_npz_options){.compressed = i % 2}));
        add_seed(NO_MODE, bytes_of_file("seed.npy"), bytes_of_file("seed.npz"));
        bytes fortran = replaced(bytes_of_file("seed.npy"), "False", "True ");
        add_seed(NO_MODE, i % 2 ? fortran : replaced(fortran, "'<", "'>"),
                 without_wide_end(bytes_of_file("seed.npz")));
    }
}

void try_input(vg_context *ctx, bytes input) {
    write_file("input.npy", take_part(&input));
    check_tensor(ctx, vg_npy_read(ctx, "input.npy"));
    write_file("input.npz", input);
    vg_npz *file = vg_npz_open(ctx, "input.npz");
    check_outcome(ctx, file);
    for (int64_t i = 0; i < vg_npz_count(file); i++) {
        require(vg_npz_has(file, vg_npz_name(file, i)));
        check_tensor(ctx, vg_npz_read(file, vg_npz_name(file, i)));
    }
    vg_npz_close(file);
}
