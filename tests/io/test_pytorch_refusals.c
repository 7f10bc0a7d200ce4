// The files of torch.save: other formats, tensors that cannot be held, damage, and limits.
#include "io/pytorch/pytorch.h"
#include "tests/io/pytorch_files.h"
#include "tests/support/files.h"

static vg_pytorch *open_pickle(vg_context *ctx, const char *words) {
    test_path path = scratch_path("handmade.pt");
    assert_true(write_pickle(ctx, path.text, words, false));
    return vg_pytorch_open(ctx, path.text);
}

static vg_pytorch *open_records(vg_context *ctx, const zip_record *records) {
    test_path path = scratch_path("handmade.pt");
    assert_true(write_records(ctx, path.text, records, false));
    return vg_pytorch_open(ctx, path.text);
}

// The pickle is `start`, `count` times `middle`, and `end`.
static vg_pytorch *open_repeated(vg_context *ctx, const char *start, const char *middle, int count,
                                 const char *end) {
    pickle_bytes pickle = {0}, part = {0};
    assemble(&pickle, start);
    assemble(&part, middle);
    for (int i = 0; i < count; i++) emit(&pickle, part.data, part.size);
    assemble(&pickle, end);
    vg_pytorch *file =
        open_records(ctx, (zip_record[]){{"archive/data.pkl", pickle.data, pickle.size}, USUAL_STORAGE, {0}});
    free(pickle.data);
    free(part.data);
    return file;
}

static void other_formats_are_refused_with_advice(void **state) {
    vg_context *ctx = *state;
    const zip_record pickle = {"m/data.pkl", "\x80\x02N.", 4};
    assert_null(open_records(ctx, (zip_record[]){pickle, {"m/constants.pkl", "", 0}, {0}}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "pytorch_open", "TorchScript", "torch.save(torch.jit.load(",
                 ".state_dict()");
    assert_null(open_records(ctx, (zip_record[]){{"m/archive_format", "pt2", 3}, {0}}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, ".pt2", "torch.export.load(");
    assert_null(open_records(ctx, (zip_record[]){{"serialized_exported_program.json", "{}", 2}, {0}}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, ".pt2");
    assert_null(open_records(ctx, (zip_record[]){{"x.npy", "", 0}, {0}}));
    expect_error(ctx, VG_ERROR_FORMAT, "has no data.pkl");

#define MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."
    static const file_bytes legacy[] = {{15, "\x80\x02" MAGIC}, {24, "\x80\x04\x95\x0d\0\0\0\0\0\0\0" MAGIC}};
    for (int i = 0; i < COUNT_OF(legacy); i++) {
        assert_true(vg_pytorch_recognizes(file_of_bytes(&legacy[i])));
        assert_null(vg_pytorch_open(ctx, file_of_bytes(&legacy[i])));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "legacy format", "torch.save(torch.load(");
    }
    assert_null(vg_pytorch_open(ctx, file_of_bytes(&(file_bytes){31, "version https://git-lfs.github."})));
    expect_error(ctx, VG_ERROR_FORMAT, "Git LFS pointer", "git lfs pull");
    assert_null(vg_pytorch_open(ctx, file_of_bytes(&(file_bytes){0})));
    expect_error(ctx, VG_ERROR_FORMAT, "not a zip archive");
}

typedef struct bad_case {
    const char *words, *cause;
} bad_case;

#define REBUILD(what, arguments) CALL("torch._utils:_rebuild_" what, arguments)
#define BESIDE_A_GOOD_ONE(tensor) PICKLE(DICT("'bad" tensor "'good" AT(7)))

static void a_tensor_that_cannot_be_held_does_not_spoil_the_others(void **state) {
    vg_context *ctx = *state;
    const bad_case cases[] = {
        {VIEW(STORAGE("ComplexFloat", "0", "12"), "0", "2", "1"), "torch.ComplexFloatStorage"},
        {REBUILD("tensor_v3", VIEW_ARGUMENTS(STORAGE("Untyped", "0", "96"), "0", "", "") "@torch:uint64"),
         "torch.uint64"},
        {REBUILD("sparse_tensor", "N" TUPLE(AT(0) AT(1))), "sparse"},
        {REBUILD("qtensor", FLOATS), "quantized"},
        {PARAMETER(REBUILD("meta_tensor_no_storage", "@torch:float32 ) ) x89")), "meta tensor"},
        {CALL("torch.nn.parameter:UninitializedParameter", "x88"), "uninitialized"},
        {REBUILD("wrapper_subclass", ""), "torch._utils._rebuild_wrapper_subclass"},
        {VIEW(FLOATS, "0", "1 1 1 1 1 1 1 1 1", "1 1 1 1 1 1 1 1 1"), "9 axes, but the limit is 8"},
        {REBUILD("tensor_v2", VIEW_ARGUMENTS(FLOATS, "0", "", "") DICT("'neg x88")), "neg or conj"},
        {AT(0) TUPLE(FLOATS "1 ) )") "b ", "changes it"},
        {VIEW(FLOATS, "0", "2 2097153", "1 0"), "expand 2 elements to 4194306, but the limit is 4194304"},
        {VIEW(FLOATS, "0", "4294967296 4294967296", "0 0"), "to over"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char words[1024];
        snprintf(words, sizeof words, BESIDE_A_GOOD_ONE(" %s "), cases[i].words);
        vg_pytorch *file = open_pickle(ctx, words);
        assert_int_equal(vg_pytorch_count(file), 2);
        assert_false(vg_pytorch_describe(file, "bad", &(vg_shape){0}, &(vg_dtype){VG_F32}));
        assert_false(vg_is_valid(vg_pytorch_read(file, "bad")));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "tensor \"bad\" cannot be read", cases[i].cause);
        expect_values(vg_pytorch_read(file, "good"), 0, VALUES(7));
        vg_pytorch_close(file);
    }
}

static void malformed_pickles_and_tensors_are_refused(void **state) {
    const bad_case cases[] = {
        {"x8002 N", "at byte 3: it ends early"},
        {"x8002 x8dffffffffffffffff", "ends early"},
        {"x8002 x636f73", "ends early"},
        {PICKLE(""), "too few values"},
        {PICKLE("N ( x85"), "too few values"},
        {PICKLE("N t"), "no mark"},
        {PICKLE("N x7101 x6800"), "not in the memo"},
        {PICKLE("N x72ffffff7f"), "out of order"},
        {PICKLE(") N a"), "another kind"},
        {PICKLE(DICT("'a")), "a key has no value"},
        {PICKLE("1 2 x93"), "not text"},
        {PICKLE("x97"), "no opcode 0x97"},
        {PICKLE(DICT("'a.b" AT(0) "'a" DICT("'b" AT(1)))), "two tensors are named \"a.b\""},
        {PICKLE(DICT("'1" AT(0) "1" AT(1))), "two tensors are named \"1\""},
        {PICKLE(AT(24)), "at offset 24 reaches beyond the 24 elements"},
        {PICKLE(VIEW(FLOATS, "1", "4 6", "6 1")), "[4,6] at offset 1 reaches beyond"},
        {PICKLE(VIEW(FLOATS, "0", "5 5", "4611686018427387904 4611686018427387904")), "reaches beyond"},
        {PICKLE(VIEW(FLOATS, "-1", "", "")), "its offset"},
        {PICKLE(VIEW(FLOATS, "0", "-1", "1")), "its shape"},
        {PICKLE(VIEW(FLOATS, "5", "2", "-1")), "its strides"},
        {PICKLE(VIEW(FLOATS, "0", "2 2", "1")), "its strides"},
        {PICKLE(VIEW("N ", "0", "", "")), "no storage"},
        {PICKLE(VIEW(TUPLE("'storage N '0 'cpu 24") "Q ", "0", "", "")), "no type"},
        {PICKLE(VIEW(STORAGE("Float", "0", "N"), "0", "", "")), "lacks a key or a size"},
        {PICKLE(VIEW(STORAGE("Float", "1", "24"), "0", "", "")), "data/1, which the archive lacks"},
        {PICKLE(VIEW(STORAGE("Double", "0", "24"), "0", "", "")), "24 elements of 8 bytes, but data/0 has 96"},
        {PICKLE(PARAMETER("N")), "not a tensor"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(open_pickle(*state, cases[i].words));
        expect_error(*state, VG_ERROR_FORMAT, "pytorch_open", "handmade.pt", cases[i].cause);
    }
    assert_null(open_pickle(*state, "x8006 N ."));
    expect_error(*state, VG_ERROR_UNSUPPORTED, "protocol 6");
    assert_null(open_pickle(*state, "N ."));
    expect_error(*state, VG_ERROR_UNSUPPORTED, "not a pickle of protocol 2 to 5");
}

static void ambiguous_archives_are_refused(void **state) {
    vg_context *ctx = *state;
    const zip_record pickle = {"m/data.pkl", "\x80\x02N.", 4};
    assert_null(open_records(ctx, (zip_record[]){pickle, USUAL_STORAGE, USUAL_STORAGE, {0}}));
    expect_error(ctx, VG_ERROR_FORMAT, "has \"archive/data/0\" twice");
    assert_null(open_records(ctx, (zip_record[]){pickle, {"n/data.pkl", "", 0}, {0}}));
    expect_error(ctx, VG_ERROR_FORMAT, "two pickles");
    assert_null(open_records(ctx, (zip_record[]){pickle, {"m/byteorder", "middle", 6}, {0}}));
    expect_error(ctx, VG_ERROR_FORMAT, "byteorder: it is \"middle\"");
}

static file_bytes bytes_of_pickle(vg_context *ctx, const char *words) {
    test_path path = scratch_path("whole.pt");
    assert_true(write_pickle(ctx, path.text, words, false));
    return bytes_of_file(path.text);
}

// The damaged element is the storage's last, which none of these views holds.
static void damage_is_found_by_any_view_of_the_storage(void **state) {
    vg_context *ctx = *state;
    file_bytes bytes = bytes_of_pickle(ctx, PICKLE(LIST(AT(0) AT(5) VIEW(FLOATS, "1", "2 2", "1 2"))));
    bytes.data[position_of(&bytes, "\xb8\x41")] ^= 1;
    for (int i = 0; i < 3; i++) {
        vg_pytorch *file = vg_pytorch_open(ctx, file_of_bytes(&bytes));
        assert_false(vg_is_valid(vg_pytorch_read(file, vg_pytorch_name(file, i))));
        expect_error(ctx, VG_ERROR_FORMAT, "archive/data/0: it is damaged: its checksum");
        assert_false(vg_is_valid(vg_pytorch_read(file, "1")));
        expect_error(ctx, VG_ERROR_FORMAT, "tensor \"1\"", "damaged");
        vg_pytorch_close(file);
    }
    bytes.data[position_of(&bytes, "cuda")] ^= 1;
    assert_null(vg_pytorch_open(ctx, file_of_bytes(&bytes)));
    expect_error(ctx, VG_ERROR_FORMAT, "data.pkl: it is damaged");
    bytes.size--;
    assert_null(vg_pytorch_open(ctx, file_of_bytes(&bytes)));
    expect_error(ctx, VG_ERROR_FORMAT, "truncated");
}

// The directory claims 300 MiB for a pickle that has `stored_bytes`.
static vg_pytorch *open_with_false_size(vg_context *ctx, int64_t stored_bytes) {
    test_path path = scratch_path("false.pt");
    vg_zip_entry entry = {.name = "data.pkl"};
    vg_output output;
    vg_output_open(&output, &(vg_file){ctx, "test", path.text}, false);
    vg_zip_begin_entry(&output, &entry);
    output.position += stored_bytes;
    vg_zip_end_entry(&output, &entry);
    entry.member.bytes = 300 << 20;
    vg_zip_write_directory(&output, &entry, 1);
    assert_true(vg_output_close(&output));
    return vg_pytorch_open(ctx, path.text);
}

static void sizes_are_refused_before_memory_is_taken_for_them(void **state) {
    vg_context *ctx = *state;
    assert_null(open_with_false_size(ctx, 10));
    expect_error(ctx, VG_ERROR_FORMAT, "lists 314572800 bytes, which its 10 cannot hold");
    assert_null(open_with_false_size(ctx, 300 << 20));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "314572800 bytes, but the limit is 268435456");
    assert_true(vg_memory_statistics(ctx).peak_bytes < 1 << 20);
}

static void depth_names_and_counts_have_limits(void **state) {
    vg_context *ctx = *state;
    assert_int_equal(vg_pytorch_count(open_repeated(ctx, "x8002" AT(0), "x85", 256, ".")), 1);
    assert_null(open_repeated(ctx, "x8002" AT(0), "x85", 257, "."));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "limit of 256 levels");

    assert_int_equal(
        strlen(vg_pytorch_name(open_repeated(ctx, "x8002 } x5800040000", "k", 1024, AT(0) "s ."), 0)), 1024);
    assert_non_null(open_repeated(ctx, "x8002 } x5801040000", "k", 1025, "N s ."));
    assert_null(open_repeated(ctx, "x8002 } x5801040000", "k", 1025, AT(0) "s ."));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "\"kkk", "limit of 1024 bytes");

    assert_null(open_repeated(ctx, "x8002 (" AT(0), "x32", 1 << 18, "t ."));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "more tensors than the limit of 262144");

    assert_null(open_repeated(ctx, "x8002 @torch._utils:_rebuild_parameter x7100" AT(0),
                              "x7101 x30 x6800 x6801 x85 R", 9, "."));
    expect_error(ctx, VG_ERROR_FORMAT, "wrapped in too many");
    if (!sweep_size(false, true)) return;
    assert_null(open_repeated(ctx, "x8002 N", "x32 x30", 1 << 24, "."));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "more values than the limit of 16777216");
}

// Each level is a pair of the level below, so 60 levels have 2^60 paths.
static void shared_references_cannot_multiply_the_work(void **state) {
    vg_context *ctx = *state;
    vg_pytorch *file = open_repeated(ctx, "x8002 N", "x32 x86", 60, AT(3) "x86 .");
    assert_int_equal(vg_pytorch_count(file), 1);
    expect_values(vg_pytorch_read(file, "1"), 0, VALUES(3));
    assert_null(open_repeated(ctx, "x8002" AT(0), "x32 x86", 60, "."));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "shared references expand too far");
    assert_true(vg_memory_statistics(ctx).peak_bytes < 8 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(other_formats_are_refused_with_advice),
        CONTEXT_TEST(a_tensor_that_cannot_be_held_does_not_spoil_the_others),
        CONTEXT_TEST(malformed_pickles_and_tensors_are_refused),
        CONTEXT_TEST(ambiguous_archives_are_refused),
        CONTEXT_TEST(damage_is_found_by_any_view_of_the_storage),
        CONTEXT_TEST(sizes_are_refused_before_memory_is_taken_for_them),
        CONTEXT_TEST(depth_names_and_counts_have_limits),
        CONTEXT_TEST(shared_references_cannot_multiply_the_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
