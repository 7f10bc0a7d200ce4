// The safetensors format, and the way that files of every format are replaced.
#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/tensor/tensor.h"
#include "tests/support/support.h"

// The header is given with ' for ". Without `data`, the bytes are zeros.
static test_path handmade(const char *header, const void *data, size_t bytes) {
    test_path path = scratch_path("handmade.safetensors");
    FILE *stream = fopen(path.text, "wb");
    assert_non_null(stream);
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, stream);
    for (; *header; header++) fputc(*header == '\'' ? '"' : *header, stream);
    for (size_t i = 0; i < bytes; i++) fputc(data ? ((const unsigned char *)data)[i] : 0, stream);
    assert_int_equal(fclose(stream), 0);
    return path;
}

static bool save_one(vg_context *ctx, const char *path, const char *name, vg_tensor tensor) {
    return vg_safetensors_save(ctx, path, &name, (vg_tensors){&tensor, 1}, NULL);
}

static bool save_number(vg_context *ctx, const char *path, double value) {
    return save_one(ctx, path, "x", vg_full(ctx, VG_F32, VG_SCALAR, value));
}

static vg_tensor load_one(vg_context *ctx, const char *path, const char *name) {
    vg_safetensors *file = vg_safetensors_open(ctx, path);
    expect_ok(ctx);
    vg_tensor tensor = vg_safetensors_read(file, name);
    vg_safetensors_close(file);
    return tensor;
}

static struct stat status_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static int entries_in(const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, NULL);
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return count - 2;
}

static void every_type_and_rank_round_trips_in_the_given_order(void **state) {
    vg_context *ctx = *state;
    const char *names[] = {"mask", "conv.weight", "steps", "labels", "empty", "gr\xc3\xbc\xc3\x9f \"\\\n", ""};
    const vg_tensor tensors[] = {
        tensor_of(ctx, VG_U8, VG_SHAPE(3), VALUES(0, 1, 255)),
        tensor_of(ctx, VG_F32, VG_SHAPE(2, 1, 1, 1, 2), VALUES(1.5, -2, 1e-40, 3e38)),
        vg_from_data(ctx, VG_I64, VG_SCALAR, &(int64_t){INT64_MAX - 1}),
        tensor_of(ctx, VG_I32, VG_SHAPE(1, 1, 1, 1, 1, 1, 1, 2), VALUES(INT32_MIN, INT32_MAX)),
        vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0, 3)),
        tensor_of(ctx, VG_F64, VG_SHAPE(3), VALUES(0.1, NAN, -INFINITY)),
        vg_zeros(ctx, VG_U8, VG_SHAPE(0))};
    test_path path = scratch_path("all.safetensors");
    assert_true(vg_safetensors_save(ctx, path.text, names, (vg_tensors){tensors, COUNT_OF(tensors)}, NULL));
    vg_safetensors *file = vg_safetensors_open(ctx, path.text); // left for the context to close
    assert_int_equal(vg_safetensors_count(file), COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(vg_safetensors_name(file, i), names[i]);
        vg_tensor loaded = vg_safetensors_read(file, names[i]);
        vg_dtype dtype = vg_dtype_of(tensors[i]);
        assert_int_equal(vg_dtype_of(loaded), dtype);
        assert_true(vg_shape_equal(vg_shape_of(loaded), vg_shape_of(tensors[i])));
        int64_t got[4] = {0}, wanted[4] = {0};
        vg_read(loaded, dtype, got, vg_numel(loaded));
        vg_read(tensors[i], dtype, wanted, vg_numel(loaded));
        assert_memory_equal(got, wanted, sizeof got);
    }
    assert_null(vg_safetensors_name(file, -1));
    assert_null(vg_safetensors_name(file, COUNT_OF(names)));
}

static void saved_tensors_are_aligned(void **state) {
    vg_context *ctx = *state;
    const vg_tensor tensors[] = {vg_full(ctx, VG_U8, VG_SHAPE(1), 7), vg_full(ctx, VG_I64, VG_SCALAR, 9)};
    test_path path = scratch_path("aligned.safetensors");
    vg_safetensors_save(ctx, path.text, (const char *[]){"byte", "word"}, (vg_tensors){tensors, 2}, NULL);
    uint64_t words[64] = {0};
    FILE *stream = fopen(path.text, "rb");
    assert_non_null(stream);
    size_t bytes = fread(words, 1, sizeof words, stream);
    fclose(stream);
    assert_int_equal(words[0] % 8, 0);
    assert_int_equal(bytes, 8 + words[0] + 9);
    assert_int_equal(words[1 + words[0] / 8], 9);
    assert_int_equal(words[2 + words[0] / 8], 7);
}

static void a_channels_last_tensor_is_saved_in_row_major_order(void **state) {
    vg_context *ctx = *state;
    vg_tensor planar = tensor_of(ctx, VG_F32, VG_SHAPE(1, 2, 1, 1, 3), VALUES(1, 2, 3, 4, 5, 6));
    vg_array array =
        vg_array_as(ctx, "test", &vg_slot_of(ctx, planar, "test", "planar")->array, VG_F32, VG_CHANNELS_LAST);
    test_path path = scratch_path("layout.safetensors");
    assert_true(save_one(ctx, path.text, "x", vg_tensor_adopt(ctx, array, NULL)));
    expect_values(load_one(ctx, path.text, "x"), 0, VALUES(1, 2, 3, 4, 5, 6));
}

static void metadata_round_trips_and_is_no_tensor(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("metadata.safetensors");
    vg_safetensors_options options = {.metadata = (const char *[]){"step", "12", "note", "", NULL}};
    assert_true(vg_safetensors_save(ctx, path.text, NULL, (vg_tensors){0}, &options));
    vg_safetensors *file = vg_safetensors_open(ctx, path.text);
    assert_int_equal(vg_safetensors_count(file), 0);
    assert_false(vg_safetensors_has(file, "__metadata__"));
    assert_string_equal(vg_safetensors_metadata_key(file, 0), "step");
    assert_string_equal(vg_safetensors_metadata_key(file, 1), "note");
    assert_null(vg_safetensors_metadata_key(file, 2));
    assert_null(vg_safetensors_metadata_key(file, -1));
    assert_string_equal(vg_safetensors_metadata(file, "step"), "12");
    assert_string_equal(vg_safetensors_metadata(file, "note"), "");
    assert_null(vg_safetensors_metadata(file, "absent"));
    file = vg_safetensors_open(ctx, handmade("{'__metadata__':null}", NULL, 0).text);
    assert_int_equal(vg_safetensors_count(file), 0);
    assert_null(vg_safetensors_metadata_key(file, 0));
}

static void data_start_right_after_a_header_of_any_length(void **state) {
    for (int padding = 0; padding < 8; padding++) {
        char header[128];
        snprintf(header, sizeof header, "{'x':{'dtype':'F64','shape':[2],'data_offsets':[0,16]}}%*s", padding,
                 "");
        test_path path = handmade(header, (double[]){0.1, -3}, 16);
        expect_values(load_one(*state, path.text, "x"), 0, VALUES(0.1, -3));
    }
}

static vg_tensor read_as_stored(vg_context *ctx, const char *type, const void *data, int count, int size,
                                vg_dtype expected) {
    char header[128];
    snprintf(header, sizeof header, "{'x':{'dtype':'%s','shape':[%d],'data_offsets':[0,%d]}}", type, count,
             count * size);
    vg_tensor tensor = load_one(ctx, handmade(header, data, (size_t)count * size).text, "x");
    assert_int_equal(vg_dtype_of(tensor), expected);
    return tensor;
}

static void narrow_types_are_widened_exactly(void **state) {
    vg_context *ctx = *state;
    const uint16_t halves[] = {0x3c00, 0xc100, 0x7bff, 0x0001, 0x03ff, 0x0400, 0xfc00, 0x7e00};
    expect_values(read_as_stored(ctx, "F16", halves, 8, 2, VG_F32), 0,
                  VALUES(1, -2.5, 65504, 0x1p-24, 0x3ffp-24, 0x1p-14, -INFINITY, NAN));
    expect_values(read_as_stored(ctx, "BF16", (uint16_t[]){0x3f80, 0xc020, 0x0001, 0x7f80}, 4, 2, VG_F32), 0,
                  VALUES(1, -2.5, 0x1p-133, INFINITY));
    expect_values(read_as_stored(ctx, "BOOL", (uint8_t[]){0, 1}, 2, 1, VG_U8), 0, VALUES(0, 1));
    expect_values(read_as_stored(ctx, "I8", (int8_t[]){-128, 127}, 2, 1, VG_I32), 0, VALUES(-128, 127));
    expect_values(read_as_stored(ctx, "I16", &(int16_t){INT16_MIN}, 1, 2, VG_I32), 0, VALUES(INT16_MIN));
    expect_values(read_as_stored(ctx, "U16", &(uint16_t){UINT16_MAX}, 1, 2, VG_I32), 0, VALUES(UINT16_MAX));
    expect_values(read_as_stored(ctx, "U32", &(uint32_t){UINT32_MAX}, 1, 4, VG_I64), 0, VALUES(UINT32_MAX));
}

static void an_unreadable_type_or_missing_name_fails_only_that_read(void **state) {
    vg_context *ctx = *state;
    test_path path = handmade("{'tiny':{'dtype':'F8_E4M3','shape':[2],'data_offsets':[1,3]},"
                              "'byte':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}",
                              "abc", 3);
    vg_safetensors *file = vg_safetensors_open(ctx, path.text);
    assert_true(vg_safetensors_has(file, "tiny"));
    assert_false(vg_is_valid(vg_safetensors_read(file, "tiny")));
    assert_false(vg_is_valid(vg_safetensors_read(file, "byte")));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "safetensors_read", path.text, "\"tiny\"", "F8_E4M3");
    vg_safetensors_read(file, "absent");
    expect_error(ctx, VG_ERROR_ARGUMENT, path.text, "\"absent\"");
    vg_safetensors_read(file, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "name is NULL");
    expect_values(vg_safetensors_read(file, "byte"), 0, VALUES('a'));
}

#define ENTRY(name, shape, offsets) "'" name "':{'dtype':'F32','shape':" shape ",'data_offsets':" offsets "}"

static void a_malformed_header_is_refused_with_its_cause(void **state) {
    static const struct {
        const char *header;
        size_t bytes;
        const char *cause;
    } cases[] = {
        {"", 0, "malformed"},
        {"{'a':", 0, "malformed"},
        {"{} x", 0, "malformed"},
        {"{'\xff':1}", 0, "malformed"},
        {"[]", 0, "not a JSON object"},
        {"{'a':1}", 0, "\"a\" has no dtype"},
        {"{'__metadata__':[]}", 0, "metadata is not"},
        {"{'__metadata__':{'step':1}}", 0, "\"step\" is not text"},
        {"{" ENTRY("a", "[1]", "[0,4]") "," ENTRY("a", "[1]", "[0,4]") "}", 4, "duplicate"},
        {"{" ENTRY("a", "1", "[0,4]") "}", 4, "shape"},
        {"{" ENTRY("a", "[-1,-1]", "[0,4]") "}", 4, "shape"},
        {"{" ENTRY("a", "[1.5]", "[0,4]") "}", 4, "shape"},
        {"{" ENTRY("a", "[18446744073709551617]", "[0,4]") "}", 4, "malformed"},
        {"{" ENTRY("a", "[1]", "[4]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[1]", "[4,0]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[1]", "[-4,0]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[3]", "[0,8]") "}", 8, "F32 [3], which takes 12 bytes"},
        {"{" ENTRY("a", "[4294967296,4294967296]", "[0,0]") "}", 0, "takes over"},
        {"{" ENTRY("a", "[4294967296,4294967296]", "[0,9223372036854775807]") "}", 0, "truncated"},
        {"{" ENTRY("a", "[1000000000]", "[0,4000000000]") "}", 4, "truncated"},
        {"{" ENTRY("a", "[2]", "[0,8]") "," ENTRY("b", "[2]", "[4,12]") "}", 12, "\"a\" and \"b\" overlap"},
        {"{" ENTRY("a", "[1]", "[4,8]") "}", 8, "4 bytes before tensor \"a\""},
        {"{" ENTRY("a", "[1]", "[0,4]") "}", 7, "last 3 bytes"},
    };
    vg_context *ctx = *state;
    int64_t used = vg_memory_statistics(ctx).used_bytes;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_path path = handmade(cases[i].header, NULL, cases[i].bytes);
        assert_null(vg_safetensors_open(ctx, path.text));
        expect_error(ctx, VG_ERROR_FORMAT, "safetensors_open", path.text, cases[i].cause);
    }
    vg_safetensors_open(ctx, handmade("{" ENTRY("a", "[1,1,1,1,1,1,1,1,1]", "[0,4]") "}", NULL, 4).text);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"a\" has 9 axes");
    assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
}

static void a_header_length_beyond_the_file_reserves_no_memory(void **state) {
    vg_context *ctx = *state;
    const uint64_t lengths[] = {100000000, 100000001, INT64_MAX, UINT64_MAX};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        test_path path = scratch_path("length.safetensors");
        FILE *stream = fopen(path.text, "wb");
        assert_non_null(stream);
        fwrite(&lengths[i], sizeof lengths[i], 1, stream);
        fclose(stream);
        assert_null(vg_safetensors_open(ctx, path.text));
        expect_error(ctx, VG_ERROR_FORMAT, i == 0 ? "truncated" : "limit is 100000000");
    }
    assert_true(vg_memory_statistics(ctx).peak_bytes < 1 << 20);
}

static void a_file_cut_at_any_length_is_reported_as_truncated(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("cut.safetensors");
    save_one(ctx, path.text, "x", vg_full(ctx, VG_F32, VG_SHAPE(2, 3), 1));
    vg_safetensors *opened_before = vg_safetensors_open(ctx, path.text);
    for (off_t length = status_of(path.text).st_size - 1; length >= 0; length--) {
        assert_int_equal(truncate(path.text, length), 0);
        assert_null(vg_safetensors_open(ctx, path.text));
        expect_error(ctx, VG_ERROR_FORMAT, path.text, "truncated");
        assert_false(vg_is_valid(vg_safetensors_read(opened_before, "x")));
        expect_error(ctx, VG_ERROR_FORMAT, path.text, "truncated");
    }
}

static void a_path_that_is_no_regular_file_is_refused(void **state) {
    vg_context *ctx = *state;
    test_path missing = scratch_path("absent/x"), folder = scratch_path("folder"), fifo = scratch_path("fifo");
    assert_int_equal(mkdir(folder.text, 0777), 0);
    assert_int_equal(mkfifo(fifo.text, 0666), 0);
    const char *paths[] = {missing.text, folder.text, fifo.text};
    const char *causes[] = {"No such file", "is a directory", "not a regular file"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        assert_null(vg_safetensors_open(ctx, paths[i]));
        expect_error(ctx, VG_ERROR_IO, "safetensors_open", paths[i], causes[i]);
        assert_false(save_number(ctx, paths[i], 1));
        expect_error(ctx, VG_ERROR_IO, "safetensors_save", paths[i], causes[i]);
    }
}

static void a_path_too_long_to_show_leaves_room_for_the_cause(void **state) {
    static char path[5000];
    memset(path, 'x', sizeof path - 1);
    vg_safetensors_open(*state, path);
    expect_error(*state, VG_ERROR_IO, "too long");
    save_number(*state, path, 1);
    expect_error(*state, VG_ERROR_IO, "too long");
}

static void a_save_with_bad_arguments_makes_no_file(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("never.safetensors");
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SCALAR), dead = vg_zeros(ctx, VG_F32, VG_SCALAR);
    vg_release(dead);
    save_one(ctx, path.text, "weight", dead);
    expect_error(ctx, VG_ERROR_DEAD_TENSOR, "safetensors_save", "\"weight\"");
    save_one(ctx, path.text, "bias", VG_NONE);
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"bias\"", "VG_NONE");
    save_one(ctx, NULL, "x", x);
    expect_error(ctx, VG_ERROR_ARGUMENT, "path is NULL");
    const char *names[][2] = {{"a", "a"}, {"a", NULL}, {"a", "\xff"}, {"a", "__metadata__"}};
    const char *name_causes[] = {"given twice", "names[1] is NULL", "names[1] is not UTF-8", "reserved"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        vg_safetensors_save(ctx, path.text, names[i], (vg_tensors){(vg_tensor[]){x, x}, 2}, NULL);
        expect_error(ctx, VG_ERROR_ARGUMENT, name_causes[i]);
    }
    const vg_safetensors_options options[] = {{.metadata = (const char *[]){"k", NULL}},
                                              {.metadata = (const char *[]){"k", "1", "k", "2", NULL}},
                                              {.metadata = (const char *[]){"k", "\xff", NULL}},
                                              {.reserved = {1}}};
    const char *option_causes[] = {"no value", "given twice", "metadata[1] is not UTF-8", "reserved"};
    for (int i = 0; i < COUNT_OF(options); i++) {
        vg_safetensors_save(ctx, path.text, NULL, (vg_tensors){0}, &options[i]);
        expect_error(ctx, VG_ERROR_ARGUMENT, option_causes[i]);
    }
    vg_safetensors_save(ctx, path.text, NULL, (vg_tensors){&x, 1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "names is NULL");
    vg_safetensors_save(ctx, path.text, NULL, (vg_tensors){&x, -1}, NULL);
    expect_error(ctx, VG_ERROR_ARGUMENT, "tensors.count");
    assert_int_not_equal(access(path.text, F_OK), 0);
}

static void nothing_happens_in_error_or_without_a_context(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("kept.safetensors");
    vg_tensor two = vg_full(ctx, VG_F32, VG_SCALAR, 2);
    save_number(ctx, path.text, 1);
    vg_fail(ctx, VG_ERROR_ARGUMENT, "earlier");
    assert_false(save_one(ctx, path.text, "x", two));
    assert_null(vg_safetensors_open(ctx, path.text));
    expect_error(ctx, VG_ERROR_ARGUMENT, "earlier");
    assert_false(save_one(NULL, path.text, "x", two));
    assert_null(vg_safetensors_open(NULL, path.text));
    assert_int_equal(vg_safetensors_count(NULL), 0);
    assert_null(vg_safetensors_name(NULL, 0));
    assert_false(vg_safetensors_has(NULL, "x"));
    assert_false(vg_is_valid(vg_safetensors_read(NULL, "x")));
    assert_null(vg_safetensors_metadata(NULL, "x"));
    assert_null(vg_safetensors_metadata_key(NULL, 0));
    vg_safetensors_close(NULL);
    expect_values(load_one(ctx, path.text, "x"), 0, VALUES(1));
}

// A limit on the size of files stands in for the end of the disk.
static void a_full_disk_leaves_the_old_file_and_no_other(void **state) {
    vg_context *ctx = *state;
    test_path folder = scratch_path("disk"), path = scratch_path("disk/model"),
              scan = scratch_path("disk/scan.nii.gz");
    assert_int_equal(mkdir(folder.text, 0777), 0);
    save_number(ctx, path.text, 1);
    vg_nifti_write(vg_full(ctx, VG_U8, VG_SHAPE(1, 1, 1), 1), scan.text, NULL);
    vg_tensor large = vg_full(ctx, VG_F32, VG_SHAPE(32, 32, 32), 2);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    const rlim_t limits[] = {0, 5, 20, 150};
    for (int i = 0; i < 2 * COUNT_OF(limits); i++) {
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i / 2], usual.rlim_max}), 0);
        bool saved = i % 2 ? vg_nifti_write(large, scan.text, NULL) : save_one(ctx, path.text, "x", large);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
        assert_false(saved);
        expect_error(ctx, VG_ERROR_IO, folder.text, "cannot write");
        assert_int_equal(entries_in(folder.text), 2);
        expect_values(load_one(ctx, path.text, "x"), 0, VALUES(1));
        expect_values(vg_nifti_read(ctx, scan.text, NULL, NULL), 0, VALUES(1));
    }
    assert_true(save_one(ctx, path.text, "x", large));
    assert_int_equal(entries_in(folder.text), 2);
}

static void a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_permissions(void **state) {
    test_path path = scratch_path("permissions.safetensors");
    mode_t usual = umask(027);
    save_number(*state, path.text, 1);
    assert_int_equal(status_of(path.text).st_mode & 0777, 0640);
    assert_int_equal(chmod(path.text, 0604), 0);
    save_number(*state, path.text, 2);
    assert_int_equal(status_of(path.text).st_mode & 0777, 0604);
    umask(usual);
}

static void saving_through_a_link_replaces_its_target(void **state) {
    test_path target = scratch_path("target"), latest = scratch_path("latest");
    save_number(*state, target.text, 1);
    assert_int_equal(symlink("target", latest.text), 0);
    save_number(*state, latest.text, 2);
    assert_true(S_ISLNK(status_of(latest.text).st_mode));
    expect_values(load_one(*state, target.text, "x"), 0, VALUES(2));
}

static void an_open_file_keeps_its_values_when_it_is_saved_over(void **state) {
    test_path path = scratch_path("replaced.safetensors");
    save_number(*state, path.text, 1);
    vg_safetensors *file = vg_safetensors_open(*state, path.text);
    save_number(*state, path.text, 2);
    expect_values(vg_safetensors_read(file, "x"), 0, VALUES(1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_type_and_rank_round_trips_in_the_given_order),
        CONTEXT_TEST(saved_tensors_are_aligned),
        CONTEXT_TEST(a_channels_last_tensor_is_saved_in_row_major_order),
        CONTEXT_TEST(metadata_round_trips_and_is_no_tensor),
        CONTEXT_TEST(data_start_right_after_a_header_of_any_length),
        CONTEXT_TEST(narrow_types_are_widened_exactly),
        CONTEXT_TEST(an_unreadable_type_or_missing_name_fails_only_that_read),
        CONTEXT_TEST(a_malformed_header_is_refused_with_its_cause),
        CONTEXT_TEST(a_header_length_beyond_the_file_reserves_no_memory),
        CONTEXT_TEST(a_file_cut_at_any_length_is_reported_as_truncated),
        CONTEXT_TEST(a_path_that_is_no_regular_file_is_refused),
        CONTEXT_TEST(a_path_too_long_to_show_leaves_room_for_the_cause),
        CONTEXT_TEST(a_save_with_bad_arguments_makes_no_file),
        CONTEXT_TEST(nothing_happens_in_error_or_without_a_context),
        CONTEXT_TEST(a_full_disk_leaves_the_old_file_and_no_other),
        CONTEXT_TEST(a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_permissions),
        CONTEXT_TEST(saving_through_a_link_replaces_its_target),
        CONTEXT_TEST(an_open_file_keeps_its_values_when_it_is_saved_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
