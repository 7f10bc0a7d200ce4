// Tensors over the caller's memory, and DLPack.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/tensor/tensor.h"
#include "io/dlpack/abi.h"
#include "kernels/dispatch.h"
#include "tests/support/files.h"

static void count_release(void *count) {
    ++*(int *)count;
}

static vg_tensor wrap_counted(vg_context *ctx, vg_shape shape, const float *values, int *releases) {
    return vg_wrap(ctx, VG_F32, shape, values, &(vg_wrap_options){count_release, .owner = releases});
}

static void unmap_pages(void *pages) {
    munmap(pages, 2 * (size_t)sysconf(_SC_PAGESIZE));
}

// The same values in memory where any write, a read beyond the end, or a read after the release is a fault.
static vg_tensor guarded(vg_tensor tensor) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED && vg_storage_bytes(tensor) <= (int64_t)page);
    char *values = pages + page - vg_storage_bytes(tensor);
    vg_read(tensor, vg_dtype_of(tensor), values, vg_numel(tensor));
    assert_int_equal(mprotect(pages, page, PROT_READ) | mprotect(pages + page, page, PROT_NONE), 0);
    return vg_wrap(vg_context_of(tensor), vg_dtype_of(tensor), vg_shape_of(tensor), values,
                   &(vg_wrap_options){unmap_pages, .owner = pages});
}

// Gives the weight after two steps, and the input's gradient. `place` decides where the operands are.
static void train(vg_context *ctx, vg_dtype dtype, vg_tensor (*place)(vg_tensor), vg_tensor results[2]) {
    vg_seed(ctx, 3);
    vg_tensor x = leaf(place(vg_randn(ctx, dtype, VG_SHAPE(1, 3, 3, 3, 5))));
    vg_tensor weight = leaf(place(vg_randn(ctx, dtype, VG_SHAPE(3, 3, 1, 1, 1))));
    vg_tensor scale = place(vg_randn(ctx, dtype, VG_SHAPE(3)));
    vg_tensor labels = place(vg_randint(ctx, VG_U8, VG_SHAPE(1, 3, 3, 5), 0, 3));
    vg_optimizer *optimizer = vg_adamw(ctx, (vg_tensors){&weight, 1}, 0.1, 0.01, NULL);
    for (int step = 0; step < 2; step++) {
        vg_tensor y = vg_instance_norm(vg_add(x, vg_conv3d(x, weight, scale, NULL)), scale, scale, NULL);
        vg_backward(vg_cross_entropy(y, labels, NULL));
        // These backward rules reuse their gradient's buffer if they can.
        const vg_tensor outputs[] = {vg_softmax(x, 1), vg_leaky_relu(x, 0.1), vg_add(x, x),
                                     vg_instance_norm(x, VG_NONE, VG_NONE, NULL)};
        for (int i = 0; i < COUNT_OF(outputs); i++)
            vg_backward_from(outputs[i], place(vg_randn(ctx, dtype, vg_shape_of(x))), NULL);
        vg_optimizer_step(optimizer);
    }
    results[0] = weight;
    results[1] = vg_grad(x);
}

static vg_tensor as_it_is(vg_tensor tensor) {
    return tensor;
}

static void training_on_wrapped_memory_gives_the_same_bits_and_never_writes_it(vg_context *ctx,
                                                                               vg_dtype dtype) {
    vg_tensor wrapped[2], copied[2];
    train(ctx, dtype, guarded, wrapped);
    train(ctx, dtype, as_it_is, copied);
    expect_identical(wrapped[0], copied[0]);
    expect_identical(wrapped[1], copied[1]);
    assert_false(vg_is_wrapped(wrapped[0]));
}

static void a_kernel_that_may_reuse_its_input_spares_wrapped_memory(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = guarded(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 2)));
    const vg_array *array = &vg_slot_of(ctx, x, "test", "x")->array;
    vg_call add = {VG_KERNEL_MAP, .in = {*array, *array}, .out = {vg_array_like(array)},
                   .params.map.function = VG_MAP_ADD, .may_overwrite_input = true};
    assert_non_null(vg_run(ctx, "test", &add));
    expect_values(vg_tensor_adopt(ctx, add.out[0], NULL), 0, VALUES(2, 4));
    expect_values(x, 0, VALUES(1, 2));
}

static void a_change_reaches_views_and_the_device_and_outdates_the_tape(vg_context *ctx, vg_dtype dtype) {
    float values[] = {1, 2};
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor x = vg_wrap(ctx, VG_F32, VG_SHAPE(2), values, NULL), view = vg_reshape(x, VG_SHAPE(1, 2));
    vg_tensor loss = vg_sum(vg_mul(x, leaf(vg_full(ctx, VG_F32, VG_SHAPE(2), 10))));
    expect_near(vg_item(loss), 30, 0);
    values[0] = 5;
    vg_fail(ctx, VG_ERROR_ARGUMENT, "earlier");
    assert_true(vg_mark_changed(x));
    expect_error(ctx, VG_ERROR_ARGUMENT, "earlier");
    expect_values(vg_mul_scalar(vg_cast(view, dtype), 2), 0, VALUES(10, 4));
    assert_false(vg_backward(loss));
    expect_error(ctx, VG_ERROR_TAPE, "was changed");
    vg_scope_end(scope);
}

static void a_gradient_does_not_follow_later_changes(void **state) {
    vg_context *ctx = *state;
    float values[] = {1, 2};
    vg_tensor gradient = vg_wrap(ctx, VG_F32, VG_SHAPE(2), values, NULL);
    vg_tensor a = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2))), b = leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2)));
    vg_backward_from(vg_reshape(a, VG_SHAPE(2)), gradient, NULL);
    vg_set_grad(b, gradient);
    values[0] = 9;
    vg_mark_changed(gradient);
    expect_values(vg_grad(a), 0, VALUES(1, 2));
    expect_values(vg_grad(b), 0, VALUES(1, 2));
}

static void wrapping_takes_no_memory_for_the_values(void **state) {
    static float values[1 << 20];
    int64_t before = vg_memory_statistics(*state).used_bytes;
    assert_int_equal(vg_storage_bytes(vg_wrap(*state, VG_F32, VG_SHAPE(COUNT_OF(values)), values, NULL)),
                     sizeof values);
    assert_true(vg_memory_statistics(*state).used_bytes - before < (int64_t)sizeof values / 16);
    expect_near(vg_item(vg_sum(vg_wrap(*state, VG_F32, VG_SHAPE(2, 0), NULL, NULL))), 0, 0);
}

static void memory_is_released_once_when_its_last_user_goes(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    const float values[] = {1, 2};
    int releases = 0;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor x = wrap_counted(ctx, VG_SHAPE(2), values, &releases), view = vg_keep(vg_detach(x));
    vg_tensor loss = vg_scope_return(scope, vg_sum(vg_mul(x, leaf(vg_zeros(ctx, VG_F32, VG_SHAPE(2))))));
    vg_release(view);
    assert_int_equal(releases, 0);
    assert_true(vg_backward(loss));
    assert_int_equal(releases, 1);
    wrap_counted(ctx, VG_SHAPE(2), values, &releases);
    vg_context_destroy(ctx);
    assert_int_equal(releases, 2);
}

static void scribble(void *values) {
    memset(values, 0, 2 * sizeof(float));
}

static void a_write_moves_the_tensor_off_the_memory(void **state) {
    vg_context *ctx = *state;
    float values[] = {1, 2};
    vg_tensor x = vg_wrap(ctx, VG_F32, VG_SHAPE(2), values, &(vg_wrap_options){scribble, .owner = values});
    vg_tensor view = vg_detach(x);
    vg_assign(x, vg_full(ctx, VG_F32, VG_SHAPE(2), 7));
    expect_values(view, 0, VALUES(1, 2));
    assert_true(vg_is_wrapped(view) && !vg_is_wrapped(x));
    assert_false(vg_mark_changed(x));
    expect_error(ctx, VG_ERROR_ARGUMENT, "wraps no memory");
    vg_write(view, VG_F32, values, 2); // from the very memory that this releases
    expect_near(values[0], 0, 0);
    expect_values(view, 0, VALUES(1, 2));
}

static void a_write_outdates_the_tape_as_for_any_tensor(void **state) {
    vg_context *ctx = *state;
    const float values[] = {1, 2};
    for (int by_optimizer = 0; by_optimizer <= 1; by_optimizer++) {
        vg_tensor x = leaf(vg_wrap(ctx, VG_F32, VG_SHAPE(2), values, NULL)), loss = vg_sum(vg_mul(x, x));
        vg_set_grad(x, x);
        assert_true(by_optimizer ? vg_optimizer_step(vg_sgd(ctx, (vg_tensors){&x, 1}, 1, NULL))
                                 : vg_write(x, VG_F32, values, 2));
        assert_false(vg_backward(loss));
        expect_error(ctx, VG_ERROR_TAPE, "was changed");
    }
}

static void a_refused_wrap_still_releases(void **state) {
    vg_context *ctx = *state;
    _Alignas(8) const float values[3] = {0};
    int releases = 0;
    const vg_wrap_options options = {count_release, .owner = &releases};
    vg_wrap(ctx, VG_F64, VG_SHAPE(1), values + 1, &options);
    expect_error(ctx, VG_ERROR_ARGUMENT, "aligned to 8 bytes");
    vg_wrap(ctx, VG_F32, VG_SHAPE(1), NULL, &options);
    expect_error(ctx, VG_ERROR_ARGUMENT, "values is NULL");
    vg_wrap(ctx, VG_Q4_K, VG_SHAPE(1), values, &options);
    expect_error(ctx, VG_ERROR_ARGUMENT, "q4_k");
    vg_wrap(ctx, VG_F32, VG_SHAPE(-1), values, &options);
    expect_error(ctx, VG_ERROR_SHAPE, "negative");
    vg_wrap(ctx, VG_F32, VG_SHAPE(1), values, &(vg_wrap_options){count_release, &releases, {1}});
    expect_error(ctx, VG_ERROR_ARGUMENT, "reserved");
    assert_false(vg_is_valid(vg_wrap(NULL, VG_F32, VG_SHAPE(1), values, &options)));
    assert_int_equal(releases, 6);
}

static void count_deletion(vg_dl_versioned *managed) {
    count_release(managed->producer);
}

// An offer of f32 [2, 3], which lasts until the next.
static vg_dl_versioned *offer(void *values, int *deletions) {
    static int64_t sizes[2];
    static vg_dl_versioned managed;
    memcpy(sizes, (int64_t[]){2, 3}, sizeof sizes);
    managed = (vg_dl_versioned){1, 9, deletions, count_deletion,
                                .view = {values, VG_DL_CPU, 0, 2, VG_DL_FLOAT, 32, .lanes = 1, .sizes = sizes}};
    return &managed;
}

static vg_tensor take(vg_context *ctx, vg_dl_versioned *managed) {
    return vg_from_dlpack_versioned(ctx, (struct DLManagedTensorVersioned *)managed);
}

static vg_dl_versioned *give(vg_tensor tensor, bool copy) {
    vg_dl_versioned *managed =
        (vg_dl_versioned *)vg_to_dlpack_versioned(tensor, &(vg_dlpack_options){.copy = copy});
    expect_ok(vg_context_of(tensor));
    return managed;
}

static void compact_data_is_wrapped_and_the_rest_copied(void **state) {
    vg_context *ctx = *state;
    float values[8] = {0, 1, 2, 3, 4, 5, 6};
    int deletions = 0;
    vg_dl_versioned *managed = offer(values, &deletions);
    managed->view.offset = sizeof(float);
    vg_tensor wrapped = take(ctx, managed);
    expect_values(wrapped, 0, VALUES(1, 2, 3, 4, 5, 6));
    assert_int_equal(deletions, 0);
    vg_release(wrapped);

    managed = offer(values + 1, &deletions);
    managed->view.strides = (int64_t[]){-1, 2};
    expect_values(take(ctx, managed), 0, VALUES(1, 3, 5, 0, 2, 4));
    expect_values(take(ctx, offer(memmove((char *)values + 1, values, 24), &deletions)), 0,
                  VALUES(0, 1, 2, 3, 4, 5));
    managed = offer((int16_t[]){-1, 2, 3, 4, 5, -32768}, &deletions);
    managed->view.type_kind = VG_DL_SIGNED;
    managed->view.bits = 16;
    expect_identical(take(ctx, managed),
                     tensor_of(ctx, VG_I32, VG_SHAPE(2, 3), VALUES(-1, 2, 3, 4, 5, -32768)));
    assert_int_equal(deletions, 4);
}

static void a_refused_import_is_still_deleted(void **state) {
    vg_context *ctx = *state;
    uint64_t values[6] = {0, 1ULL << 63};
    int64_t sizes[] = {2, 3}, negative[] = {2, -3}, far[] = {1, INT64_MIN};
    const struct {
        vg_dl_view view;
        vg_status status;
        const char *cause;
    } cases[] = {
        {{values, 2, 0, 2, VG_DL_FLOAT, 32, 1, sizes, NULL, 0}, VG_ERROR_UNSUPPORTED, "device type is 2"},
        {{values, 1, 0, 2, VG_DL_FLOAT, 32, 4, sizes, NULL, 0}, VG_ERROR_UNSUPPORTED, "4 lanes"},
        {{values, 1, 0, 2, VG_DL_FLOAT, 8, 1, sizes, NULL, 0}, VG_ERROR_UNSUPPORTED, "8 bits"},
        {{values, 1, 0, 2, VG_DL_UNSIGNED, 64, 1, sizes, NULL, 0},
         VG_ERROR_ARGUMENT,
         "element 1 is 9223372036854775808"},
        {{values, 1, 0, -1, VG_DL_FLOAT, 32, 1, sizes, NULL, 0}, VG_ERROR_SHAPE, "has -1"},
        {{values, 1, 0, 2, VG_DL_FLOAT, 32, 1, negative, NULL, 0}, VG_ERROR_SHAPE, "negative"},
        {{values, 1, 0, 2, VG_DL_FLOAT, 32, 1, NULL, NULL, 0}, VG_ERROR_ARGUMENT, "shape is NULL"},
        {{values, 1, 0, 2, VG_DL_FLOAT, 32, 1, sizes, far, 0}, VG_ERROR_ARGUMENT, "axis 1 of [2,3] has stride"},
        {{NULL, 1, 0, 2, VG_DL_FLOAT, 32, 1, sizes, NULL, 0}, VG_ERROR_ARGUMENT, "data is NULL"}};
    int deletions = 0;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        vg_dl_versioned *managed = offer(values, &deletions);
        managed->view = cases[i].view;
        assert_false(vg_is_valid(take(ctx, managed)));
        expect_error(ctx, cases[i].status, cases[i].cause);
    }
    vg_dl_versioned *future = offer(values, &deletions);
    future->major = 2;
    take(ctx, future);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "is 2.9");
    take(NULL, offer(values, &deletions));
    assert_int_equal(deletions, COUNT_OF(cases) + 2);
    vg_from_dlpack(ctx, NULL);
    assert_null(vg_to_dlpack(vg_zeros(ctx, VG_F32, VG_SCALAR), NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "managed is NULL");
}

static void any_tensor_passes_to_another_context(vg_context *ctx, vg_dtype dtype) {
    vg_context *other = open_backend(0);
    vg_tensor volume = vg_randn(ctx, dtype, VG_SHAPE(2, 3, 2, 2, 3));
    const vg_tensor tensors[] = {volume, as_conv_output(volume), vg_zeros(ctx, dtype, VG_SHAPE(0, 2)),
                                 vg_full(ctx, VG_I64, VG_SCALAR, -3)};
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        expect_identical(vg_from_dlpack(other, vg_to_dlpack(tensors[i], NULL)), tensors[i]);
        expect_identical(take(other, give(tensors[i], false)), tensors[i]);
    }
    vg_tensor packed = vg_q4k_quantize(volume);
    expect_identical(take(other, give(packed, false)), vg_cast(packed, VG_F32));
    vg_context_destroy(other);
}

static void an_export_is_the_tensors_storage_until_that_is_written(vg_context *ctx, vg_dtype dtype) {
    vg_tensor x = leaf(tensor_of(ctx, dtype, VG_SHAPE(2), VALUES(1, 2)));
    vg_dl_versioned *first = give(x, false), *second = give(x, false), *copy = give(x, true);
    assert_true(first->view.base == second->view.base && first->flags == VG_DL_READ_ONLY);
    assert_true(first->view.base != copy->view.base && copy->flags == VG_DL_IS_COPY);
    second->deleter(second);
    copy->deleter(copy);
    vg_backward(vg_sum(x));
    vg_optimizer_step(vg_sgd(ctx, (vg_tensors){&x, 1}, 1, NULL));
    expect_values(x, 0, VALUES(0, 1));
    expect_values(take(ctx, first), 0, VALUES(1, 2));
}

static void an_export_of_wrapped_memory_is_a_copy(void **state) {
    float values[] = {1, 2};
    vg_dl_versioned *managed = give(vg_wrap(*state, VG_F32, VG_SHAPE(2), values, NULL), false);
    values[0] = 9;
    expect_values(take(*state, managed), 0, VALUES(1, 2));
}

static void returned_exports_free_their_memory(void **state) {
    vg_context *ctx = *state;
    int64_t used = 0;
    for (int step = 0; step < 5; step++) {
        vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1000));
        vg_dl_versioned *managed = give(x, false);
        vg_release(x);
        if (step > 0) assert_int_equal(vg_memory_statistics(ctx).used_bytes, used);
        used = vg_memory_statistics(ctx).used_bytes;
        managed->deleter(managed);
    }
}

enum { THREADS = 4, EXPORTS_PER_THREAD = 50, EXPORTED_VALUES = 3000 };

// Returns NULL if every export still has its index everywhere.
static void *check_and_delete(void *exports) {
    void *outcome = NULL;
    for (int index = 0; index < EXPORTS_PER_THREAD; index++) {
        vg_dl_versioned *managed = ((vg_dl_versioned **)exports)[index];
        for (int i = 0; i < EXPORTED_VALUES; i++)
            if (((const int32_t *)managed->view.base)[i] != index + 1) outcome = exports;
        managed->deleter(managed);
    }
    return outcome;
}

// One thread starts after the context has ended; the others race with its work and its end.
static void exports_outlast_scope_and_context_and_end_on_any_thread(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(NULL);
    vg_dl_versioned *exports[THREADS][EXPORTS_PER_THREAD];
    pthread_t threads[THREADS];
    for (int thread = 0; thread < THREADS; thread++) {
        for (int index = 0; index < EXPORTS_PER_THREAD; index++) {
            vg_scope scope = vg_scope_begin(ctx);
            exports[thread][index] = give(vg_full(ctx, VG_I32, VG_SHAPE(EXPORTED_VALUES), index + 1), false);
            vg_scope_end(scope);
            vg_zeros(ctx, VG_F32, VG_SHAPE(index * 100));
        }
        if (thread == THREADS - 1) vg_context_destroy(ctx);
        assert_int_equal(pthread_create(&threads[thread], NULL, check_and_delete, exports[thread]), 0);
    }
    for (int thread = 0; thread < THREADS; thread++) {
        void *outcome = NULL;
        assert_int_equal(pthread_join(threads[thread], &outcome), 0);
        assert_null(outcome);
    }
}

static bool is_resident(const char *address) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char resident = 0;
    return mincore((void *)(address - (uintptr_t)address % page), page, &resident) == 0 && resident & 1;
}

static void an_export_keeps_only_its_own_pages_beyond_the_context(void **state) {
    (void)state;
    enum { BYTES = 1 << 20 };
    vg_context *ctx = vg_context_create(NULL);
    vg_dl_versioned *large = give(vg_full(ctx, VG_U8, VG_SHAPE(BYTES), 1), false);
    vg_dl_versioned *small = give(vg_sum(vg_full(ctx, VG_F32, VG_SHAPE(3), 1)), false);
    const char *middle = (const char *)large->view.base + BYTES / 2, *kept = small->view.base;
    large->deleter(large);
    assert_true(is_resident(middle));
    vg_context_destroy(ctx);
    assert_false(is_resident(middle));
    expect_near(*(const float *)small->view.base, 3, 0);
    small->deleter(small);
    assert_false(is_resident(kept));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EVERYWHERE(training_on_wrapped_memory_gives_the_same_bits_and_never_writes_it),
        EVERYWHERE(a_kernel_that_may_reuse_its_input_spares_wrapped_memory),
        EVERYWHERE(a_change_reaches_views_and_the_device_and_outdates_the_tape),
        CONTEXT_TEST(a_gradient_does_not_follow_later_changes),
        CONTEXT_TEST(wrapping_takes_no_memory_for_the_values),
        cmocka_unit_test(memory_is_released_once_when_its_last_user_goes),
        CONTEXT_TEST(a_write_moves_the_tensor_off_the_memory),
        CONTEXT_TEST(a_write_outdates_the_tape_as_for_any_tensor),
        CONTEXT_TEST(a_refused_wrap_still_releases),
        CONTEXT_TEST(compact_data_is_wrapped_and_the_rest_copied),
        CONTEXT_TEST(a_refused_import_is_still_deleted),
        EVERYWHERE(any_tensor_passes_to_another_context),
        EVERYWHERE(an_export_is_the_tensors_storage_until_that_is_written),
        CONTEXT_TEST(an_export_of_wrapped_memory_is_a_copy),
        CONTEXT_TEST(returned_exports_free_their_memory),
        cmocka_unit_test(exports_outlast_scope_and_context_and_end_on_any_thread),
        cmocka_unit_test(an_export_keeps_only_its_own_pages_beyond_the_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
