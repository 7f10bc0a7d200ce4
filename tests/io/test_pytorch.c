// The files of torch.save: what is read from them. test_pytorch_refusals.c has those that are not read.
#include "io/pytorch/pytorch.h"
#include "tests/io/pytorch_files.h"
#include "tests/support/files.h"

static vg_pytorch *open_pickle(vg_context *ctx, const char *words, bool deflated) {
    test_path path = scratch_path("handmade.pt");
    assert_true(write_pickle(ctx, path.text, words, deflated));
    vg_pytorch *file = vg_pytorch_open(ctx, path.text);
    expect_ok(ctx);
    return file;
}

// `storage` is the record data/0. Takes over the pickle's memory.
static vg_pytorch *open_with_storage(vg_context *ctx, pickle_bytes pickle, const void *storage, size_t size,
                                     const char *order, bool deflated) {
    test_path path = scratch_path("handmade.pt");
    const zip_record records[] = {{"m/data.pkl", pickle.data, pickle.size},
                                  {"m/data/0", storage, size},
                                  {order ? "m/byteorder" : NULL, order, order ? strlen(order) : 0},
                                  {0}};
    write_records(ctx, path.text, records, deflated);
    free(pickle.data);
    vg_pytorch *file = vg_pytorch_open(ctx, path.text);
    expect_ok(ctx);
    return file;
}

// The file's tensors are scalars, and `expected` lists them as "name=value ".
static void expect_scalars(vg_context *ctx, const char *words, const char *expected) {
    vg_pytorch *file = open_pickle(ctx, words, false);
    char found[1024] = "";
    for (int64_t i = 0; i < vg_pytorch_count(file); i++) {
        const char *name = vg_pytorch_name(file, i);
        assert_true(vg_pytorch_has(file, name));
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s=%g ", name,
                 vg_item(vg_pytorch_read(file, name)));
    }
    assert_string_equal(found, expected);
    vg_pytorch_close(file);
}

// clang-format off
static void nested_containers_give_dotted_names(void **state) {
    expect_scalars(*state, PICKLE(AT(7)), "tensor=7 ");
    expect_scalars(*state, PICKLE(TUPLE(AT(1) "N" LIST(AT(2)))), "0=1 2.0=2 ");
    expect_scalars(*state, PICKLE(DICT("'epoch 3")), "");
    expect_scalars(*state,
                   PICKLE(DICT("'state_dict" ORDERED_DICT("'conv.weight" AT(1) "'conv.bias" AT(2))
                                             DICT("'_metadata }") "b "
                               "'optimizer" DICT("'state" DICT("0" DICT("'exp_avg" AT(3))))
                               "'pair @m:Pair" TUPLE(AT(4) AT(5)) "x81 "
                               "'queue" CALL("collections:deque", "") AT(6) "a")),
                   "state_dict.conv.weight=1 state_dict.conv.bias=2 optimizer.state.0.exp_avg=3 pair.0=4 pair.1=5 "
                   "queue.0=6 ");
}

static void every_key_gives_a_name(void **state) {
    expect_scalars(*state,
                   PICKLE(DICT("-1" AT(0) "300" AT(1) "-5000000000" AT(2) "x8a02ff7f" AT(3) "N" AT(4) "x88" AT(5)
                               TUPLE("1 2") AT(6) "x8c03610062" AT(7) "'" DICT("'a" AT(8)))),
                   "-1=0 300=1 -5000000000=2 32767=3 None=4 True=5 <6>=6 <7>=7 .a=8 ");
}

static void other_objects_are_passed_over(void **state) {
    expect_scalars(*state,
                   PICKLE(DICT("'loss" CALL("numpy.core.multiarray:scalar", CALL("numpy:dtype", "'f8") "x43020000")
                               "'array" CALL("numpy.core.multiarray:_reconstruct", "@numpy:ndarray") TUPLE("1") "b "
                               "'args" OBJECT("argparse:Namespace", "'hidden" AT(1))
                               "'call" CALL("builtins:print", AT(2))
                               "'set x8f (" AT(3) "x90 'frozen ( 1 x91 'storage" FLOATS
                               "'class @torch.nn:ReLU 'keywords @m:K ) } x92 "
                               "'bytes" LIST("x420100000041 x8e010000000000000041 x96010000000000000041")
                               "'numbers" LIST("x473ff0000000000000 x8b09000000000000000000000001 x8a00")
                               "'extensions" LIST("x8201 x830100 x8401000000")
                               "'last" AT(4))),
                   "last=4 ");
}

static void shared_objects_have_every_name_and_cycles_end(void **state) {
    expect_scalars(*state, PICKLE(DICT("'a" LIST(AT(1) "x7105") "x7206000000 'b x6a06000000 'c x6805")),
                   "a.0=1 b.0=1 c=1 ");
    expect_scalars(*state, PICKLE("] x7100 (" AT(1) DICT("'up x6800 'x" AT(2)) "e"), "0=1 1.x=2 ");
    // Python finishes a tuple that holds itself by dropping the outer copy, with POP or POP_MARK.
    expect_scalars(*state, PICKLE("( ] x7100 (" AT(3) "x6800 x85 x7101 e x31 N x30 ( x30 x6801 x32 x30"), "0.0=3 ");
}

static void the_opcodes_of_protocols_4_and_5_are_read(void **state) {
    expect_scalars(*state,
                   "x8005 x950000000000000000 } x94 x8c0161 x94 'torch._utils x94 '_rebuild_tensor_v2 x93 x94"
                   TUPLE(VIEW_ARGUMENTS(FLOATS, "9", "", "")) "R x94 s "
                   "x8d010000000000000062 x6804 N x6804 x87 s x550163 x6804 N x86 s .",
                   "a=9 b.0=9 b.2=9 c.0=9 ");
}

#define SUBCLASS(offset) \
    CALL("torch._tensor:_rebuild_from_type_v2", "@torch._utils:_rebuild_tensor_v2 @monai.data:MetaTensor" \
         TUPLE(VIEW_ARGUMENTS(FLOATS, #offset, "", "")) DICT("'affine" AT(20)))

static void parameters_and_subclasses_are_tensors(void **state) {
    expect_scalars(*state,
                   PICKLE(LIST(PARAMETER(AT(1)) SUBCLASS(2) PARAMETER(SUBCLASS(3))
                               CALL("torch._utils:_rebuild_parameter_with_state", AT(4) "x88 } }"))),
                   "0=1 1=2 2=3 3=4 ");
}

static void a_module_gives_the_names_of_its_state_dict(void **state) {
    expect_scalars(*state,
                   PICKLE(OBJECT("nets:Net",
                       "'plain" AT(9)
                       "'_modules" DICT("'absent N 'norm" OBJECT("torch.nn:BatchNorm3d",
                           "'_parameters" ORDERED_DICT("'weight" PARAMETER(AT(3)) "'bias N")
                           "'_buffers" ORDERED_DICT("'mean" AT(4) "'temp" AT(9))
                           "'_non_persistent_buffers_set" CALL("__builtin__:set", LIST("'temp"))))
                       "'_buffers" DICT("'grid" AT(9) "'kept" AT(2))
                       "'_non_persistent_buffers_set x8f ( 'grid x90 "
                       "'_parameters" DICT("'scale" PARAMETER(AT(1))))),
                   "scale=1 kept=2 norm.weight=3 norm.mean=4 ");
}

static void views_follow_their_offset_and_strides(void **state) {
    vg_context *ctx = *state;
    const char *words = PICKLE(DICT("'slice" VIEW(FLOATS, "20", "2 1 2", "2 77 1")
                                    "'transposed" VIEW(FLOATS, "1", "3 2", "1 3")
                                    "'expanded" VIEW(FLOATS, "22", "2 3", "1 0")
                                    "'windows" VIEW(FLOATS, "0", "2 3", "1 1")
                                    "'channels_last" VIEW(FLOATS, "0", "1 2 1 2 2", "8 1 8 4 2")
                                    "'empty" VIEW(FLOATS, "99", "2 0 3", "3 3 1")
                                    "'all" VIEW(FLOATS, "0", "24", "1")));
    // clang-format on
    for (int deflated = 0; deflated <= 1; deflated++) {
        vg_pytorch *file = open_pickle(ctx, words, deflated); // left for the context to close
        expect_identical(vg_pytorch_read(file, "slice"),
                         tensor_of(ctx, VG_F32, VG_SHAPE(2, 1, 2), VALUES(20, 21, 22, 23)));
        expect_values(vg_pytorch_read(file, "transposed"), 0, VALUES(1, 4, 2, 5, 3, 6));
        expect_values(vg_pytorch_read(file, "expanded"), 0, VALUES(22, 22, 22, 23, 23, 23));
        expect_values(vg_pytorch_read(file, "windows"), 0, VALUES(0, 1, 2, 1, 2, 3));
        expect_values(vg_pytorch_read(file, "channels_last"), 0, VALUES(0, 2, 4, 6, 1, 3, 5, 7));
        expect_identical(vg_pytorch_read(file, "empty"), vg_zeros(ctx, VG_F32, VG_SHAPE(2, 0, 3)));
        expect_identical(vg_pytorch_read(file, "all"), vg_from_data(ctx, VG_F32, VG_SHAPE(24), usual_floats));
    }
}

// Each storage is a zero and then the value. It is read in order, and through a stride of 0.
static void every_type_is_read_in_both_byte_orders(void **state) {
    vg_context *ctx = *state;
    const struct {
        const char *storage, *dtype;
        int size;
        vg_dtype held;
        uint64_t bits;
        double value;
    } cases[] = {{"Float", NULL, 4, VG_F32, 0xc0200000, -2.5},
                 {"Double", NULL, 8, VG_F64, 0x3fb999999999999a, 0.1},
                 {"Half", NULL, 2, VG_F32, 0xc100, -2.5},
                 {"BFloat16", NULL, 2, VG_F32, 0xc020, -2.5},
                 {"Byte", NULL, 1, VG_U8, 0xfe, 254},
                 {"Bool", NULL, 1, VG_U8, 1, 1},
                 {"Char", NULL, 1, VG_I32, 0xfe, -2},
                 {"Short", NULL, 2, VG_I32, 0xfc18, -1000},
                 {"Int", NULL, 4, VG_I32, 0xfffffc18, -1000},
                 {"Long", NULL, 8, VG_I64, 0xffffff0000000000, -0x1p40},
                 {"Untyped", "uint16", 2, VG_I32, 0xfc18, 64536},
                 {"Untyped", "uint32", 4, VG_I64, 0xfffffc18, 4294966296}};
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        int big = i % 2, size = cases[i / 2].size;
        const char *dtype = cases[i / 2].dtype;
        unsigned char storage[16] = {0};
        const uint64_t bits = big ? __builtin_bswap64(cases[i / 2].bits) >> (64 - 8 * size) : cases[i / 2].bits;
        memcpy(storage + size, &bits, (size_t)size);
        pickle_bytes pickle = {0};
        assemble(&pickle, "x8002 (");
        for (int stride = 1; stride >= 0; stride--) {
            char words[512];
            snprintf(words, sizeof words,
                     CALL("torch._utils:_rebuild_tensor_v%d",
                          VIEW_ARGUMENTS(STORAGE("%s", "0", "%d"), "%d", "2", "%d") "%s%s"),
                     dtype ? 3 : 2, cases[i / 2].storage, dtype ? 2 * size : 2, 1 - stride, stride,
                     dtype ? "@torch:" : "", dtype ? dtype : "");
            assemble(&pickle, words);
        }
        assemble(&pickle, "t .");
        vg_pytorch *file = open_with_storage(ctx, pickle, storage, 2 * (size_t)size, big ? "big" : NULL, false);
        double value = cases[i / 2].value;
        expect_identical(vg_pytorch_read(file, "0"),
                         tensor_of(ctx, cases[i / 2].held, VG_SHAPE(2), VALUES(0, value)));
        expect_identical(vg_pytorch_read(file, "1"),
                         tensor_of(ctx, cases[i / 2].held, VG_SHAPE(2), VALUES(value, value)));
        vg_pytorch_close(file);
    }
}

// How many bytes the process has read from files.
static int64_t bytes_read(void) {
    char line[64] = "";
    FILE *stream = fopen("/proc/self/io", "r");
    bool found = stream && fgets(line, sizeof line, stream);
    if (stream) fclose(stream);
    return found ? strtoll(line + strlen("rchar:"), NULL, 10) : -1;
}

enum { SIDE = 500, SQUARE = SIDE * SIDE };

// The pickle lists the rows of a square matrix, then its columns, and then its transpose.
static vg_pytorch *open_views_of_a_matrix(vg_context *ctx, const int32_t *matrix, bool deflated) {
    pickle_bytes pickle = {0};
    assemble(&pickle, "x8002 (");
    for (int i = 0; i < 2 * SIDE; i++) {
        char words[512];
        snprintf(words, sizeof words, VIEW(STORAGE("Int", "0", "250000"), "%d", "500", "%d"),
                 i < SIDE ? i * SIDE : i - SIDE, i < SIDE ? 1 : SIDE);
        assemble(&pickle, words);
    }
    assemble(&pickle, VIEW(STORAGE("Int", "0", "250000"), "0", "500 500", "1 500") "t .");
    return open_with_storage(ctx, pickle, matrix, SQUARE * sizeof *matrix, NULL, deflated);
}

static void a_thousand_views_read_their_storage_only_a_few_times(void **state) {
    vg_context *ctx = *state;
    static int32_t matrix[SQUARE];
    for (int i = 0; i < SQUARE; i++) matrix[i] = i;
    static int32_t turned[SQUARE];
    for (int deflated = 0; deflated <= 1; deflated++) {
        vg_pytorch *file = open_views_of_a_matrix(ctx, matrix, deflated);
        int64_t before = bytes_read();
        assert_true(vg_read(vg_pytorch_read(file, "1000"), VG_I32, turned, SQUARE));
        for (int i = 0; i < SQUARE; i++) assert_int_equal(turned[i], i % SIDE * SIDE + i / SIDE);
        for (int i = 0; i < 2 * SIDE; i++) {
            int32_t line[SIDE];
            vg_tensor view = vg_pytorch_read(file, vg_pytorch_name(file, i));
            assert_true(vg_read(view, VG_I32, line, SIDE));
            assert_memory_equal(line, i < SIDE ? matrix + i * SIDE : turned + (i - SIDE) * SIDE, sizeof line);
            vg_release(view);
        }
        if (before < 0) skip();
        assert_true(bytes_read() - before < 4 * (int64_t)sizeof matrix);
        vg_pytorch_close(file);
    }
}

// The file has a hole of 5 GiB in its storage. It has no checksums, as after set_crc32_options(False).
static void an_archive_over_4_gib_is_read(void **state) {
    vg_context *ctx = *state;
    pickle_bytes pickle = {0};
    assemble(&pickle, PICKLE(VIEW(STORAGE("Float", "0", "1342177304"), "1342177301", "3", "1")));
    vg_zip_entry entries[] = {{.name = "big/data/0"}, {.name = "big/data.pkl"}};
    test_path path = scratch_path("big.pt");
    vg_output output;
    vg_output_open(&output, &(vg_file){ctx, "test", path.text}, false);
    vg_zip_begin_entry(&output, &entries[0]);
    output.position += INT64_C(5) << 30;
    entries[0].member.bytes += INT64_C(5) << 30;
    vg_output_write(&output, usual_floats, sizeof usual_floats);
    vg_zip_end_entry(&output, &entries[0]);
    vg_zip_begin_entry(&output, &entries[1]);
    vg_output_write(&output, pickle.data, (int64_t)pickle.size);
    vg_zip_end_entry(&output, &entries[1]);
    free(pickle.data);
    entries[0].member.checksum = entries[1].member.checksum = 0;
    vg_zip_write_directory(&output, entries, 2);
    assert_true(vg_output_close(&output));
    expect_values(vg_pytorch_read(vg_pytorch_open(ctx, path.text), "tensor"), 0, VALUES(21, 22, 23));
    assert_true(vg_memory_statistics(ctx).peak_bytes < 1 << 20);
    remove(path.text);
}

static void records_may_be_zipped_again_with_or_without_their_folder(void **state) {
    pickle_bytes pickle = {0};
    assemble(&pickle, PICKLE(AT(5)));
    const zip_record archives[][5] = {
        {{"__MACOSX/archive/data.pkl", "?", 1},
         {"archive/", "", 0},
         USUAL_STORAGE,
         {"archive/data.pkl", pickle.data, pickle.size}},
        {{"data/0", usual_floats, sizeof usual_floats}, {"data.pkl", pickle.data, pickle.size}}};
    test_path path = scratch_path("again.zip");
    for (int i = 0; i < COUNT_OF(archives); i++) {
        write_records(*state, path.text, archives[i], true);
        expect_values(vg_pytorch_read(vg_pytorch_open(*state, path.text), "tensor"), 0, VALUES(5));
    }
    free(pickle.data);
}

static void a_file_is_described_without_reading_and_without_errors(void **state) {
    vg_context *ctx = *state;
    vg_pytorch *file = open_pickle(ctx, SAMPLE_CHECKPOINT, false);
    vg_shape shape;
    vg_dtype dtype;
    assert_false(vg_is_valid(vg_pytorch_read(file, "weights")));
    assert_int_equal(vg_pytorch_count(file), 5);
    assert_true(vg_pytorch_describe(file, "weights.turned", &shape, &dtype));
    assert_true(vg_shape_equal(shape, VG_SHAPE(3, 2)) && dtype == VG_F32);
    assert_false(vg_pytorch_describe(file, "weights", &shape, &dtype) || vg_pytorch_has(file, "weights"));
    assert_true(!vg_pytorch_name(file, 5) && !vg_pytorch_name(file, -1));
    expect_error(ctx, VG_ERROR_ARGUMENT, "pytorch_read", "none of its 5 tensors is named \"weights\"");

    assert_true(vg_pytorch_count(NULL) == 0 && !vg_pytorch_name(NULL, 0) && !vg_pytorch_has(NULL, "a"));
    assert_false(vg_pytorch_describe(NULL, "a", &shape, &dtype) || vg_is_valid(vg_pytorch_read(NULL, "a")));
    vg_pytorch_close(NULL);

    assert_true(vg_pytorch_recognizes(scratch_path("handmade.pt").text));
    assert_false(vg_pytorch_recognizes(scratch_path("absent").text) || vg_pytorch_recognizes(NULL));
    assert_false(vg_pytorch_recognizes(file_of_bytes(&(file_bytes){10, "PK\3\4\0\0\0\0{}"})));
}

static void checkpoints_of_nnunet_are_read(void **state) {
    vg_context *ctx = *state;
    const struct {
        const char *path;
        int channels;
    } cases[] = {{"models/nnunet-plain/model/fold_0/checkpoint_final.pth", 1},
                 {"models/nnunet-thick/model/fold_0/checkpoint_final.pth", 2}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_pytorch *file = vg_pytorch_open(ctx, shared_path(cases[i].path).text);
        assert_int_equal(vg_pytorch_count(file), 386);
        for (int64_t t = 0; t < vg_pytorch_count(file); t++)
            assert_true(isfinite(vg_item(vg_sum(vg_pytorch_read(file, vg_pytorch_name(file, t))))));
        // nnU-Net registers each convolution twice, and its decoder holds the encoder.
        vg_tensor first = vg_pytorch_read(file, "network_weights.encoder.stages.0.0.convs.0.conv.weight");
        assert_int_equal(vg_shape_of(first).dims[1], cases[i].channels);
        expect_identical(
            vg_pytorch_read(file, "network_weights.decoder.encoder.stages.0.0.convs.0.all_modules.0.weight"),
            first);
        vg_pytorch_close(file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(nested_containers_give_dotted_names),
        CONTEXT_TEST(every_key_gives_a_name),
        CONTEXT_TEST(other_objects_are_passed_over),
        CONTEXT_TEST(shared_objects_have_every_name_and_cycles_end),
        CONTEXT_TEST(the_opcodes_of_protocols_4_and_5_are_read),
        CONTEXT_TEST(parameters_and_subclasses_are_tensors),
        CONTEXT_TEST(a_module_gives_the_names_of_its_state_dict),
        CONTEXT_TEST(views_follow_their_offset_and_strides),
        CONTEXT_TEST(every_type_is_read_in_both_byte_orders),
        CONTEXT_TEST(a_thousand_views_read_their_storage_only_a_few_times),
        CONTEXT_TEST(an_archive_over_4_gib_is_read),
        CONTEXT_TEST(records_may_be_zipped_again_with_or_without_their_folder),
        CONTEXT_TEST(a_file_is_described_without_reading_and_without_errors),
        CONTEXT_TEST(checkpoints_of_nnunet_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
