// What a file may ask for. GGUF's limits, and each format's check of sizes against the file's, are tested with
// the formats.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/json/json.h"
#include "io/zip/records.h"
#include "tests/support/files.h"
#include "tests/support/scan_folder.h"

static void expect_little_memory(vg_context *ctx) {
    assert_true(vg_memory_statistics(ctx).peak_bytes < 1 << 20);
}

// `start`, then `piece` `count` times, then `end`. The caller frees it.
static char *repeated(const char *start, const char *piece, size_t count, const char *end) {
    size_t length = strlen(piece), total = length * count;
    char *text = malloc(strlen(start) + total + strlen(end) + 1), *pieces = stpcpy(text, start);
    stpcpy(pieces, piece);
    for (size_t done = length; done < total; done *= 2)
        memcpy(pieces + done, pieces, done < total - done ? done : total - done);
    stpcpy(pieces + total, end);
    return text;
}

static void open_safetensors(vg_context *ctx, const char *header) {
    test_path path = scratch_path("header.safetensors");
    const uint64_t length = strlen(header);
    FILE *stream = fopen(path.text, "wb");
    assert_non_null(stream);
    fwrite(&length, sizeof length, 1, stream);
    fputs(header, stream);
    fclose(stream);
    vg_safetensors_open(ctx, path.text);
}

static void json_beyond_a_limit_is_refused_in_every_file(void **state) {
    vg_context *ctx = *state;
    struct {
        char *text;
        const char *cause;
    } cases[] = {{repeated("{\"a\":", "[", 64, ""), "65 levels of nesting, but the limit is 64"},
                 {repeated("{", "\"\":0,", 1 << 18, "\"\":0}"), "262145 entries, but the limit is 262144"},
                 {repeated("[", "0,", (1 << 22) - 1, "0]"), "4194305 values, but the limit is 4194304"}};
    make_scan_folder(ctx, "described");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        open_safetensors(ctx, cases[i].text);
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "header.safetensors", cases[i].cause);
    }
    write_text("dataset.json", cases[0].text);
    assert_null(vg_dataset_open(ctx, in_folder("").text, NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "dataset.json", cases[0].cause);
    test_path path = scratch_path("plan.gguf");
    vg_gguf_save(ctx, path.text, NULL, (vg_tensors){0},
                 &(vg_gguf_options){.metadata = (const char *[]){VG_PLAN_KEY, cases[0].text, NULL}});
    assert_null(vg_plan_load(ctx, path.text, NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, VG_PLAN_KEY, cases[0].cause);
    for (int i = 0; i < COUNT_OF(cases); i++) free(cases[i].text);
}

static void json_at_the_limit_of_nesting_is_read_and_strings_do_not_count(void **state) {
    char *brackets = repeated("\"\\\"", "[{", 100, "\""), *inner = repeated(brackets, "]", 64, "");
    char *text = repeated("", "[", 64, inner);
    json_t *value = vg_parse_json(&(vg_file){*state, "test", "path"}, "it", text, strlen(text));
    assert_true(json_is_array(value));
    json_decref(value);
    free(brackets);
    free(inner);
    free(text);
}

// The file is a hole but for its end records.
static void open_zip_that_claims(vg_context *ctx, uint64_t count, uint64_t bytes) {
    const vg_zip_wide_end wide = {VG_ZIP_WIDE_END, .count = count, .directory_bytes = bytes};
    const vg_zip_locator locator = {VG_ZIP_LOCATOR, .wide_end_position = bytes};
    const vg_zip_end end = {.signature = VG_ZIP_END};
    test_path path = scratch_path("claims.npz");
    FILE *stream = fopen(path.text, "wb");
    assert_non_null(stream);
    assert_int_equal(fseek(stream, (long)bytes, SEEK_SET), 0);
    fwrite(&wide, sizeof wide, 1, stream);
    fwrite(&locator, sizeof locator, 1, stream);
    fwrite(&end, sizeof end, 1, stream);
    fclose(stream);
    assert_null(vg_npz_open(ctx, path.text));
}

static void a_zip_directory_beyond_a_limit_takes_no_memory(void **state) {
    open_zip_that_claims(*state, (1 << 20) + 1, 64 << 20);
    expect_error(*state, VG_ERROR_UNSUPPORTED, "1048577 entries, but the limit is 1048576");
    open_zip_that_claims(*state, 1, (128 << 20) + 1);
    expect_error(*state, VG_ERROR_UNSUPPORTED, "134217729 bytes, but the limit is 134217728");
    expect_little_memory(*state);
}

static void zip_members_cannot_multiply_their_bytes(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("shared.npz");
    const vg_tensor tensors[] = {vg_zeros(ctx, VG_U8, VG_SHAPE(2000)), vg_zeros(ctx, VG_U8, VG_SCALAR)};
    vg_npz_save(ctx, path.text, (const char *[]){"a", "b"}, (vg_tensors){tensors, 2}, NULL);
    file_bytes bytes = bytes_of_file(path.text);
    const size_t record = sizeof(vg_zip_central) + strlen("a.npy") + sizeof(vg_zip_extra) + 3 * sizeof(int64_t);
    unsigned char *first = bytes.data + position_of(&bytes, "PK\1\2");
    memcpy(first + record, first, record);
    first[record + sizeof(vg_zip_central)] = 'b';
    assert_null(vg_npz_open(ctx, file_of_bytes(&bytes)));
    expect_error(ctx, VG_ERROR_FORMAT, "overlap", "\"b.npy\"");
}

static void an_npy_header_beyond_the_limit_takes_no_memory(void **state) {
    file_bytes bytes = {8, "\x93NUMPY\2"};
    add_number(&bytes, (1 << 20) + 1, 4);
    vg_npy_read(*state, file_of_bytes(&bytes));
    expect_error(*state, VG_ERROR_FORMAT, "1048577 bytes, but the limit is 1048576");
    expect_little_memory(*state);
}

static void a_datasets_text_file_beyond_the_limit_takes_no_memory(void **state) {
    vg_context *ctx = *state;
    const char *const names[] = {"folds.csv", "dataset.json"};
    make_scan_folder(ctx, "long");
    for (int i = 0; i < COUNT_OF(names); i++) {
        write_text(names[i], "");
        assert_int_equal(truncate(in_folder(names[i]).text, (128 << 20) + 1), 0);
        assert_null(vg_dataset_open(ctx, in_folder("").text, NULL));
        expect_error(ctx, VG_ERROR_FORMAT, names[i], "134217729 bytes, but the limit is 134217728");
    }
    expect_little_memory(ctx);
}

static void a_dataset_cannot_list_cases_without_end(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "lines");
    char *lines = repeated("", "\n", 1 << 21, "c0,1");
    write_text("folds.csv", lines);
    free(lines);
    assert_null(vg_dataset_open(ctx, in_folder("").text, NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "folds.csv has 2097153 lines, but the limit is 2097152");

    test_path path = scratch_path("rows.npz");
    vg_tensor rows = vg_zeros(ctx, VG_U8, VG_SHAPE((1 << 21) + 1, 1, 1, 1));
    vg_npz_save(ctx, path.text, (const char *[]){"images"}, (vg_tensors){&rows, 1}, NULL);
    assert_null(vg_dataset_open(ctx, path.text, &(vg_dataset_options){.unlabelled = true}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "rows.npz", "limit is 2097152 cases");
}

static void a_plan_larger_than_its_file_builds_no_model(void **state) {
    vg_context *ctx = *state;
    const vg_plan tiny = {1, 2, .width = 1, .levels = 1, .patch = {256, 256, 256}, .batch = 1, .steps = 1};
    vg_plan plans[] = {tiny, tiny, tiny, tiny};
    plans[0].channels = 1 << 20;
    plans[1].width = 256;
    plans[2].levels = 8;
    plans[3].lora_rank = 4096;
    char text[VG_PLAN_BYTES];
    test_path path = scratch_path("tiny.safetensors");
    for (int i = 0; i < COUNT_OF(plans); i++) {
        vg_plan_to_json(ctx, &plans[i], text, sizeof text);
        vg_module_save(vg_plan_model(ctx, &tiny), path.text,
                       &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
        assert_null(vg_plan_load(ctx, path.text, NULL));
        expect_error(ctx, VG_ERROR_FORMAT, "tiny.safetensors", "its plan needs at least", "cannot hold");
    }
    expect_little_memory(ctx);
}

static void an_adapter_larger_than_its_file_is_not_attached(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("adapter.safetensors");
    vg_tensor one = vg_zeros(ctx, VG_F32, VG_SCALAR);
    const vg_tensor parts[] = {one, one, vg_zeros(ctx, VG_U8, VG_SHAPE(1, 2000))};
    vg_safetensors_save(ctx, path.text, (const char *[]){"lora_A", "lora_alpha", "lora_B"},
                        (vg_tensors){parts, 3}, NULL);
    assert_false(vg_lora_load(vg_linear_layer(ctx, 2000, 1, NULL), path.text, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "adapter.safetensors", "at least 4002000 weights");
    expect_little_memory(ctx);
}

// Without the check, the file would be written but could not be read.
static void safetensors_with_too_many_tensors_is_not_saved(void **state) {
    enum { COUNT = VG_JSON_MOST_KEYS + 1 };
    if (!sweep_size(0, 1)) skip();
    static char texts[COUNT][8];
    static const char *names[COUNT];
    static vg_tensor tensors[COUNT];
    for (int i = 0; i < COUNT; i++) {
        snprintf(texts[i], sizeof texts[i], "%d", i);
        names[i] = texts[i];
        tensors[i] = i ? tensors[0] : vg_zeros(*state, VG_U8, VG_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    }
    test_path path = scratch_path("many.safetensors");
    assert_true(vg_safetensors_save(*state, path.text, names, (vg_tensors){tensors, COUNT - 1}, NULL));
    assert_false(vg_safetensors_save(*state, path.text, names, (vg_tensors){tensors, COUNT}, NULL));
    expect_error(*state, VG_ERROR_UNSUPPORTED, "262145 entries");
    assert_int_equal(vg_safetensors_count(vg_safetensors_open(*state, path.text)), COUNT - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(json_beyond_a_limit_is_refused_in_every_file),
        CONTEXT_TEST(json_at_the_limit_of_nesting_is_read_and_strings_do_not_count),
        CONTEXT_TEST(a_zip_directory_beyond_a_limit_takes_no_memory),
        CONTEXT_TEST(zip_members_cannot_multiply_their_bytes),
        CONTEXT_TEST(an_npy_header_beyond_the_limit_takes_no_memory),
        CONTEXT_TEST(a_datasets_text_file_beyond_the_limit_takes_no_memory),
        CONTEXT_TEST(a_dataset_cannot_list_cases_without_end),
        CONTEXT_TEST(a_plan_larger_than_its_file_builds_no_model),
        CONTEXT_TEST(an_adapter_larger_than_its_file_is_not_attached),
        CONTEXT_TEST(safetensors_with_too_many_tensors_is_not_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
