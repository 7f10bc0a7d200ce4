// voxgrad.hpp, as C++20: what its handles own, and where a lambda's exception comes out.
#include <voxgrad/voxgrad.hpp>

#include <array>
#include <csetjmp>
#include <cstdarg>
#include <cstring>

extern "C" {
#include <cmocka.h>
}

namespace {

using Floats = std::vector<float>;

// No std::exception, so only the very same object can come back.
struct Alarm {
    int code;
};

template <typename Function> int alarm_from(Function function) {
    try {
        function();
    } catch (const Alarm &alarm) {
        return alarm.code;
    }
    return 0;
}

template <typename Function> bool fails_with(vg_status status, const char *part, Function function) {
    try {
        function();
    } catch (const vg::Error &error) {
        print_message("status %d: %s\n", error.status(), error.what());
        return error.status() == status && strstr(error.what(), part);
    }
    return false;
}

vg_tensor leaf_of(vg_context *ctx, const Floats &values) {
    return vg_set_requires_grad(vg::from_data(ctx, VG_SHAPE(values.size()), values), true);
}

int64_t used_bytes(const vg_context *ctx) {
    return vg_memory_statistics(ctx).used_bytes;
}

void operators_compute_and_have_gradients(void **) {
    const vg::Context ctx({.device = "cpu"});
    const vg_tensor x = leaf_of(ctx, {1, 2, 4}), y = leaf_of(ctx, {8, 4, 2});
    assert_true(vg::read((x + y) * x - y / x) == (Floats{1, 10, 23.5}));
    assert_true(vg::read(-((x + 1) * 3 - 2) / 2) == (Floats{-2, -3.5, -6.5}));
    assert_true(vg::read<double>(1 + 2 * (3 - 8 / x)) == (std::vector<double>{-9, -1, 3}));
    vg_tensor z = x;
    (((z += y) *= 2) -= 2) /= x;
    assert_true(vg::read(z) == (Floats{16, 5, 2.5}) && vg::read(x) == (Floats{1, 2, 4}));
    vg_backward(vg_sum(8 / x));
    assert_true(vg::read(vg_grad(x)) == (Floats{-8, -2, -0.5}));
}

void an_error_is_thrown_once_and_the_context_goes_on(void **) {
    const vg::Context ctx({.device = "cpu"});
    const vg_tensor x = leaf_of(ctx, {1, 2, 4});
    assert_true(fails_with(VG_ERROR_SHAPE, "[2]", [&] { vg::item(vg_sum(x + leaf_of(ctx, {1, 2}))); }));
    assert_true(fails_with(VG_ERROR_SHAPE, "[2,2]", [&] {
        vg::read(vg::from_data(ctx, VG_SHAPE(2, 2), std::array{1., 2., 3.}));
    }));
    assert_true(fails_with(VG_ERROR_ARGUMENT, "VG_NONE", [] { vg::read(2.0 / VG_NONE); }));
    assert_true(fails_with(VG_ERROR_UNSUPPORTED, "abacus", [] { vg::Context({.device = "abacus"}); }));
    assert_true(fails_with(VG_ERROR_ARGUMENT, "-1", [&] { vg::Module(ctx, vg_unet(ctx, -1, 2, nullptr)); }));
    assert_true(vg::item(vg_sum(x)) == 7);
}

void scopes_and_handles_free_what_they_hold(void **) {
    const vg::Context ctx({.device = "cpu"});
    const auto train_and_throw = [&] {
        const vg::Scope scope(ctx);
        vg::Module model(ctx, vg_unet(ctx, 1, 2, vg::options<vg_unet_options>({.width = 2, .levels = 2})));
        const vg::Module moved = std::move(model);
        const vg::Optimizer sgd(
            ctx, vg_sgd(ctx, vg_parameters(moved), 0.1, vg::options<vg_sgd_options>({.momentum = 0.9})));
        vg_backward(vg_mean(vg_forward(moved, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 4, 4)))));
        vg_optimizer_step(sgd);
        ctx.check();
        throw Alarm{1};
    };
    assert_int_equal(alarm_from(train_and_throw), 1); // which also grows the table of tensors
    const int64_t before = used_bytes(ctx);
    assert_int_equal(alarm_from(train_and_throw), 1);
    assert_int_equal(used_bytes(ctx), before);

    const vg_tensor x = leaf_of(ctx, {3});
    vg::NoGrad scope(ctx);
    const vg_tensor inner = x * x, result = scope.end(inner + 1);
    assert_true(!vg_is_valid(inner) && !vg_requires_grad(result) && vg::item(result) == 10 &&
                vg_requires_grad(x * x));
}

void a_handle_may_outlive_its_context_or_give_its_object_away(void **) {
    vg::Module parent;
    {
        vg::Context first({.device = "cpu"});
        parent = vg::Module(first, vg_module_create(first, nullptr, nullptr, 0));
        const vg::Context ctx = std::move(first);
        vg::Module child(ctx, vg_linear_layer(ctx, 2, 3, nullptr));
        vg_module_add(parent, "child", child.release());
        assert_true(!child.get() && vg_parameters(parent).count == 2);
    }
    assert_null(parent.get());
}

void a_module_runs_a_lambda_and_its_exception_comes_back(void **) {
    vg::Context ctx({.device = "cpu"});
    auto factor = std::make_unique<double>(3);
    double *const setting = factor.get();
    vg::Module inner = vg::make_module(ctx, [own = std::move(factor)](vg_module *, vg_tensor x) {
        if (*own == 0) throw Alarm{7};
        if (*own < 0) throw std::out_of_range("a negative factor");
        return x * *own;
    });
    const vg::Module outer = vg::make_module(ctx, 2, 2, [](vg_module *self, const vg::Tensors &inputs) {
        return vg::Tensors{vg_forward(vg_module_child(self, "inner"), inputs[0]), -inputs[1]};
    });
    vg_module_add(outer, "inner", inner.release());
    const vg_tensor x = leaf_of(ctx, {2});
    vg_tensor outputs[2];
    const auto run = [&] { return vg_forward_many(outer, vg::list({x, x}), outputs, 2); };
    assert_true(run() && vg::item(outputs[0]) == 6 && vg::item(outputs[1]) == -2);

    *setting = 0;
    assert_false(run());
    assert_int_equal(alarm_from([&] { ctx.check(); }), 7);
    *setting = -1;
    assert_true(!run() && vg_error(ctx) == VG_ERROR_EXCEPTION);
    assert_string_equal(vg_error_message(ctx), "a negative factor (in module inner)");
    vg_clear_error(ctx);
    vg_fail(ctx, VG_ERROR_EXCEPTION, "another matter");
    assert_true(fails_with(VG_ERROR_EXCEPTION, "another matter", [&] { ctx.check(); }));
    *setting = 1;
    assert_true(run() && vg::item(outputs[0]) == 2);
}

void each_context_throws_its_own_exception_in_its_own_type(void **) {
    struct Refusal : vg::Error {
        Refusal() : vg::Error(VG_ERROR_UNSUPPORTED, "refused") {}
    };
    const vg::Context first({.device = "cpu"}), second({.device = "cpu"});
    vg::checkpoint(first, {leaf_of(first, {1})}, [](const vg::Tensors &) -> vg_tensor { throw Alarm{6}; });
    vg::checkpoint(second, {leaf_of(second, {1})}, [](const vg::Tensors &) -> vg_tensor { throw Refusal(); });
    assert_int_equal(alarm_from([&] { first.check(); }), 6);
    assert_int_equal(vg_error(second), VG_ERROR_UNSUPPORTED);
    const auto refusal_as_alarm = [&] {
        try {
            second.check();
        } catch (const Refusal &) {
            throw Alarm{8};
        }
    };
    assert_int_equal(alarm_from(refusal_as_alarm), 8);
}

vg::Tensors sum_and_product(const vg::Tensors &inputs, double slope, const std::shared_ptr<int> &alarm) {
    const auto forward = [](vg_custom_call *call, const vg::Tensors &in) {
        for (const vg_tensor one : in) vg_custom_save(call, one);
        return vg::Tensors{in[0] + in[1], in[0] * in[1]};
    };
    const auto backward = [slope, alarm](vg_custom_call *call, const vg::Tensors &grads) {
        if (*alarm) throw Alarm{*alarm};
        return vg::Tensors{grads[0] + grads[1] * vg_custom_saved(call, 1),
                           slope * grads[0] + grads[1] * vg_custom_saved(call, 0)};
    };
    return vg::custom_op(vg_context_of(inputs[0]), "sum_and_product", inputs, 2, forward, backward);
}

void a_custom_op_keeps_its_lambda_as_long_as_the_tape(void **) {
    const vg::Context ctx({.device = "cpu"});
    const vg::Tensors inputs{leaf_of(ctx, {2, 3}), leaf_of(ctx, {5, 7})};
    const auto alarm = std::make_shared<int>(0);
    for (const double slope : {1., 1.01}) {
        const vg_gradcheck_result result = vg::gradcheck_many(
            ctx, inputs, 2, [&](const vg::Tensors &in) { return sum_and_product(in, slope, alarm); });
        assert_string_equal(result.op, slope == 1 ? "" : "sum_and_product");
        assert_true(result.passed == (slope == 1));
    }
    {
        const vg::Scope scope(ctx);
        const vg_tensor loss = vg_sum(sum_and_product(inputs, 1, alarm)[1]);
        assert_int_equal(alarm.use_count(), 2);
        *alarm = 9;
        assert_false(vg_backward(loss));
        assert_int_equal(alarm_from([&] { ctx.check(); }), 9);
        assert_false(vg_has_grad(inputs[0]));
    }
    assert_int_equal(alarm.use_count(), 1);
    const auto same = [alarm](vg_custom_call *, const vg::Tensors &in) { return in; };
    assert_true(fails_with(VG_ERROR_ARGUMENT, "must return 3 tensor(s), but returned 2",
                           [&] { vg::read(vg::custom_op(ctx, "same", inputs, 3, same, same)[2]); }));
    assert_true(fails_with(VG_ERROR_ARGUMENT, "name",
                           [&] { vg::read(vg::custom_op(ctx, "", inputs, 2, same, same)[0]); }));
    assert_int_equal(alarm.use_count(), 2);
}

void a_task_on_another_thread_may_throw(void **) {
    const vg::Context ctx({.device = "cpu", .threads = 3});
    const auto squares = [&](int64_t faulty) {
        const auto forward = [faulty](vg_custom_call *call, const vg::Tensors &) {
            vg_tensor result;
            auto *values = static_cast<float *>(vg_custom_allocate(call, VG_F32, VG_SHAPE(4), &result));
            vg::parallel_for(call, 4, [&](int64_t task, int) {
                if (task == faulty) throw Alarm{4};
                values[task] = static_cast<float>(task * task);
            });
            return result;
        };
        return vg::read(vg::custom_op(ctx, "squares", {}, 1, forward, forward)[0]);
    };
    assert_int_equal(alarm_from([&] { squares(3); }), 4);
    assert_true(squares(-1) == (Floats{0, 1, 4, 9}));
}

void checkpoints_and_checks_take_lambdas(void **) {
    const vg::Context ctx({.device = "cpu"});
    const vg_tensor x = leaf_of(ctx, {1, 2});
    int runs = 0;
    const auto cube = [&runs](const vg::Tensors &in) {
        runs++;
        return in[0] * in[0] * in[0];
    };
    vg_backward(vg_sum(vg::checkpoint(ctx, {x}, cube)));
    assert_true(runs == 2 && vg::read(vg_grad(x)) == (Floats{3, 12}));
    assert_true(vg::gradcheck(ctx, {x}, cube).passed &&
                vg::driftcheck(ctx, {x}, cube, {.tolerance = 1e-6}).passed);

    const vg::Module layer(ctx, vg_linear_layer(ctx, 2, 2, nullptr));
    const auto loss = [&](const vg::Tensors &in) { return vg_mean(vg_exp(vg_forward(layer, in[0]))); };
    assert_int_equal(vg::gradcheck_module(ctx, layer, {x}, loss).checked, 2 + 4 + 2);
    assert_true(vg::driftcheck_module(ctx, layer, {x}, loss).passed);
    assert_false(vg::gradcheck(ctx, {x}, [](const vg::Tensors &) -> vg_tensor { throw Alarm{5}; }).passed);
    assert_int_equal(alarm_from([&] { ctx.check(); }), 5);
}

vg::Dataset scans_but_for(vg::Context &ctx, int64_t faulty) {
    return vg::make_dataset(ctx, 3, [faulty](vg_context *reading, int64_t index) {
        if (index == faulty) throw std::runtime_error("the archive is offline");
        return vg_scan{.image = vg_rand(reading, VG_F32, VG_SHAPE(1, 8, 8, 8), 0, 1),
                       .labels = vg_full(reading, VG_U8, VG_SHAPE(8, 8, 8), 1)};
    });
}

void a_reader_s_exception_names_its_case(void **) {
    vg::Context ctx({.device = "cpu"});
    const vg::Dataset dataset = scans_but_for(ctx, 1);
    std::string heard;
    assert_true(fails_with(VG_ERROR_FORMAT, "1 of the 3", [&] {
        vg::survey(ctx, dataset,
                   [&](int64_t index, const char *message) { heard += std::to_string(index) + message; });
    }));
    assert_true(heard[0] == '1' && heard.find("the archive is offline") != std::string::npos);
    assert_int_equal(
        alarm_from([&] { vg::survey(ctx, dataset, [](int64_t, const char *) { throw Alarm{2}; }); }), 2);
    const vg::Loader loader(
        ctx, vg_loader_create(dataset, vg::options<vg_loader_options>({.patch = {4, 4, 4}, .batch = 32})));
    assert_true(fails_with(VG_ERROR_EXCEPTION, "the archive is offline",
                           [&] { vg::read(vg_loader_batch(loader, 0).images); }));
}

void progress_may_cancel_or_throw(void **) {
    vg::Context ctx({.device = "cpu"});
    const vg::Predictor predictor(ctx, vg_predictor_create(ctx, nullptr));
    const vg_plan plan{.channels = 1, .classes = 2, .patch = {4, 4, 4}};
    vg_predictor_add(predictor,
                     vg_conv3d_layer(ctx, 1, 2, vg::options<vg_conv_layer_options>({.kernel_size = {1, 1, 1}})),
                     &plan);
    const Floats values(8 * 8 * 8, 1);
    const vg_voxels scan{.values = values.data(), .type = VG_VOXEL_F32, .size = {8, 8, 8}};
    assert_true(fails_with(VG_ERROR_CANCELLED, "", [&] {
        vg::predict(ctx, predictor, scan, [](double share) { return share < 0.3; });
    }));
    assert_int_equal(alarm_from([&] { vg::predict(ctx, predictor, scan, [](double) { throw Alarm{3}; }); }), 3);
    double last = 0;
    const vg::Dataset dataset = scans_but_for(ctx, -1);
    const vg_prediction done =
        vg::predict(ctx, predictor, dataset, 2, [&](double share) { last = share; }, {.probabilities = true});
    assert_true(last == 1 && vg::read<uint8_t>(done.mask).size() == values.size() &&
                vg_is_valid(done.probabilities));
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(operators_compute_and_have_gradients),
        cmocka_unit_test(an_error_is_thrown_once_and_the_context_goes_on),
        cmocka_unit_test(scopes_and_handles_free_what_they_hold),
        cmocka_unit_test(a_handle_may_outlive_its_context_or_give_its_object_away),
        cmocka_unit_test(a_module_runs_a_lambda_and_its_exception_comes_back),
        cmocka_unit_test(each_context_throws_its_own_exception_in_its_own_type),
        cmocka_unit_test(a_custom_op_keeps_its_lambda_as_long_as_the_tape),
        cmocka_unit_test(a_task_on_another_thread_may_throw),
        cmocka_unit_test(checkpoints_and_checks_take_lambdas),
        cmocka_unit_test(a_reader_s_exception_names_its_case),
        cmocka_unit_test(progress_may_cancel_or_throw),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
