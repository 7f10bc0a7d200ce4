// An input is a mode, and then either a whole file or a pickle and its storage. The second are zipped here,
// because a fuzzer would seldom get a changed pickle past its checksum.
#include <zlib.h>

#include "io/pytorch/pytorch.h"
#include "io/zip/records.h"
#include "tests/io/pytorch_files.h"
#include "tests/robustness/fuzz/harness.h"

enum { WHOLE_FILE = 1, BIG_ENDIAN_STORAGE = 2 };

// Zero strides let each tensor be far larger than the input, so only so many elements are read.
enum { MOST_ELEMENTS = 1 << 16, MOST_TENSORS = 64 };

// The library's writer would flush each file to the disk.
static void write_archive(const zip_record *records, int count) {
    pickle_bytes archive = {0}, directory = {0};
    for (const zip_record *record = records; record < records + count; record++) {
        const vg_zip_description said = {.checksum = (uint32_t)crc32(0, record->data, (uInt)record->size),
                                         .stored_bytes = (uint32_t)record->size,
                                         .bytes = (uint32_t)record->size,
                                         .name_bytes = (uint16_t)strlen(record->name)};
        emit(&directory, &(vg_zip_central){VG_ZIP_CENTRAL, 0, said, .header_position = (uint32_t)archive.size},
             sizeof(vg_zip_central));
        emit(&directory, record->name, said.name_bytes);
        emit(&archive, &(vg_zip_local){VG_ZIP_LOCAL, said}, sizeof(vg_zip_local));
        emit(&archive, record->name, said.name_bytes);
        emit(&archive, record->data, record->size);
    }
    const vg_zip_end end = {VG_ZIP_END, .count = (uint16_t)count, .directory_bytes = (uint32_t)directory.size,
                            .directory_position = (uint32_t)archive.size};
    emit(&archive, directory.data, directory.size);
    emit(&archive, &end, sizeof end);
    write_file("input.pt", (bytes){archive.data, archive.size});
    free(archive.data);
    free(directory.data);
}

void prepare(vg_context *ctx) {
    const char *const seeds[] = {SAMPLE_CHECKPOINT,
                                 PICKLE(VIEW(STORAGE("Half", "0", "48"), "2", "1 2 2 1 3", "12 1 6 6 2")),
                                 PICKLE(TUPLE(VIEW(STORAGE("Long", "0", "12"), "0", "0 2", "2 1")
                                                  CALL("torch._utils:_rebuild_qtensor", ""))),
                                 "x8004 'torch._utils x94 '_rebuild_tensor_v3 x93" TUPLE(VIEW_ARGUMENTS(
                                     STORAGE("Untyped", "0", "96"), "1", "5", "2") "@torch:uint16 }") "R ."};
    for (int i = 0; i < VG_COUNT_OF(seeds); i++) {
        pickle_bytes pickle = {0};
        assemble(&pickle, seeds[i]);
        add_seed(i % 2 * BIG_ENDIAN_STORAGE, (bytes){pickle.data, pickle.size},
                 (bytes){(unsigned char *)usual_floats, sizeof usual_floats});
        free(pickle.data);
        require(write_pickle(ctx, "seed.pt", seeds[i], i % 2));
        add_seed(WHOLE_FILE, bytes_of_file("seed.pt"), NO_BYTES);
    }
}

static void read_tensors(vg_context *ctx, vg_pytorch *file) {
    for (int64_t i = 0; i < vg_min(vg_pytorch_count(file), MOST_TENSORS); i++) {
        const char *name = vg_pytorch_name(file, i);
        vg_shape shape = {0};
        vg_dtype dtype = VG_NO_DTYPE;
        require(vg_pytorch_has(file, name));
        bool can_be_held = vg_pytorch_describe(file, name, &shape, &dtype);
        int64_t count = 1;
        for (int axis = 0; axis < shape.rank; axis++) count = vg_saturating_mul(count, shape.dims[axis]);
        if (count > MOST_ELEMENTS) continue;
        vg_tensor tensor = vg_pytorch_read(file, name);
        require(!vg_is_valid(tensor) ||
                (can_be_held && vg_shape_equal(vg_shape_of(tensor), shape) && vg_dtype_of(tensor) == dtype));
        check_tensor(ctx, tensor);
    }
}

void try_input(vg_context *ctx, bytes input) {
    unsigned mode = take_byte(&input);
    if (mode & WHOLE_FILE) {
        write_file("input.pt", input);
    } else {
        bytes pickle = take_part(&input);
        const zip_record records[] = {{"m/data.pkl", pickle.data, pickle.size},
                                      {"m/data/0", input.data, input.size},
                                      {"m/byteorder", "big", 3}};
        write_archive(records, mode & BIG_ENDIAN_STORAGE ? 3 : 2);
    }
    vg_pytorch *file = vg_pytorch_open(ctx, "input.pt");
    if (check_outcome(ctx, file)) require(vg_pytorch_recognizes("input.pt"));
    read_tensors(ctx, file);
    vg_pytorch_close(file);
}
