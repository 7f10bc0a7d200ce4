// Lambdas in place of the library's callbacks. Any of them may throw; see errors.hpp.
#ifndef VOXGRAD_CPP_CALLBACKS_HPP
#define VOXGRAD_CPP_CALLBACKS_HPP

#include <algorithm>
#include <atomic>

#include "voxgrad/cpp/handles.hpp"
#include "voxgrad/cpp/tensors.hpp"

namespace vg {
namespace detail {

inline Tensors as_tensors(vg_tensor one) {
    return {one};
}
inline Tensors as_tensors(Tensors several) {
    return several;
}

// Hands a lambda's result to the library, which has room for `count` tensors.
inline void give(vg_context *ctx, const Tensors &results, vg_tensor *room, int64_t count) {
    if (static_cast<int64_t>(results.size()) == count)
        std::copy(results.begin(), results.end(), room);
    else
        vg_fail(ctx, VG_ERROR_ARGUMENT, "the lambda must return %lld tensor(s), but returned %zu",
                static_cast<long long>(count), results.size());
}

// A lambda over tensors as the state of a vg_tensor_function or a vg_tensor_many_function.
template <typename Function> struct Bound {
    vg_context *ctx;
    Function function;
    int64_t input_count, output_count;

    static void run_many(const vg_tensor *inputs, vg_tensor *outputs, void *state) noexcept {
        Bound &self = *static_cast<Bound *>(state);
        guarded(self.ctx, [&] {
            give(self.ctx, as_tensors(self.function(Tensors(inputs, inputs + self.input_count))), outputs,
                 self.output_count);
        });
    }
    static vg_tensor run(const vg_tensor *inputs, void *state) noexcept {
        vg_tensor result{};
        run_many(inputs, &result, state);
        return result;
    }
};

template <typename Function>
Bound<Function> bind(vg_context *ctx, Function function, const Tensors &inputs, int64_t output_count = 1) {
    return {ctx, std::move(function), static_cast<int64_t>(inputs.size()), output_count};
}

// For callbacks that must not use the context: the first exception waits until the call has returned.
class Deferred {
public:
    template <typename Function> bool run(Function &&function) noexcept {
        try {
            if (!has_thrown_) function();
        } catch (...) {
            if (!has_thrown_.exchange(true)) exception_ = std::current_exception();
        }
        return !has_thrown_;
    }
    // The exception takes the place of the error that stopping has caused.
    void rethrow(vg_context *ctx) const {
        if (!exception_) return;
        vg_clear_error(ctx);
        std::rethrow_exception(exception_);
    }

private:
    std::atomic<bool> has_thrown_{false};
    std::exception_ptr exception_;
};

template <typename Progress, typename Run>
vg_prediction predict_with(vg_context *ctx, Progress &progress, vg_prediction_options settings, Run run) {
    struct Watcher {
        Progress &progress;
        Deferred deferred;
    } watcher{progress, {}};
    settings.user = &watcher;
    settings.progress = [](void *user, double share) noexcept {
        Watcher &self = *static_cast<Watcher *>(user);
        bool goes_on = true;
        const bool has_returned = self.deferred.run([&] {
            if constexpr (std::is_void_v<decltype(self.progress(share))>)
                self.progress(share);
            else
                goes_on = self.progress(share);
        });
        return has_returned && goes_on;
    };
    const vg_prediction prediction = run(&settings);
    watcher.deferred.rethrow(ctx);
    check(ctx);
    return prediction;
}

} // namespace detail

// ---- Modules and datasets: the context keeps the lambda until it ends ----

// vg_module_create_many with forward(vg_module *self, const vg::Tensors &inputs), which returns vg::Tensors or
// one tensor.
template <typename Forward>
Module make_module(Context &ctx, int64_t input_count, int64_t output_count, Forward forward) {
    struct State {
        vg_context *ctx;
        Forward *forward;
    } const state{ctx, ctx.keep(std::move(forward))};
    const auto run = [](vg_module *self, const vg_tensor *inputs, vg_tensor *outputs) noexcept {
        const State &own = *static_cast<State *>(vg_module_state(self));
        detail::guarded(own.ctx, [&] {
            const Tensors given(inputs, inputs + vg_module_input_count(self));
            detail::give(own.ctx, detail::as_tensors((*own.forward)(self, given)), outputs,
                         vg_module_output_count(self));
        });
    };
    return {ctx, vg_module_create_many(ctx, run, input_count, output_count, &state, sizeof state)};
}

// vg_module_create with forward(vg_module *self, vg_tensor input).
template <typename Forward> Module make_module(Context &ctx, Forward forward) {
    return make_module(ctx, 1, 1, [inner = std::move(forward)](vg_module *self, const Tensors &inputs) mutable {
        return inner(self, inputs[0]);
    });
}

// vg_dataset_create with read(vg_context *, int64_t index), which returns a vg_scan. A loader calls it from
// several threads at once, and its exception arrives as a vg::Error with its text.
template <typename Read>
Dataset make_dataset(Context &ctx, int64_t count, Read read, const vg_dataset_options &settings = {}) {
    const auto run = [](vg_context *reading, int64_t index, void *user) noexcept {
        vg_scan scan{};
        detail::guarded(reading, [&] { scan = std::as_const(*static_cast<Read *>(user))(reading, index); });
        detail::take_exception(reading); // so that it does not matter which thread has read the case
        return scan;
    };
    return {ctx, vg_dataset_create(ctx, count, run, ctx.keep(std::move(read)), &settings)};
}

// vg_dataset_survey_with, and on_fault(int64_t index, const char *message) for each faulty case.
template <typename OnFault> vg_survey survey(vg_context *ctx, const vg_dataset *dataset, OnFault on_fault) {
    struct Listener {
        OnFault &on_fault;
        detail::Deferred deferred;
    } listener{on_fault, {}};
    vg_survey_options settings{};
    settings.user = &listener;
    settings.on_fault = [](void *user, int64_t index, const char *message) noexcept {
        Listener &self = *static_cast<Listener *>(user);
        self.deferred.run([&] { self.on_fault(index, message); });
    };
    const vg_survey result = vg_dataset_survey_with(dataset, &settings);
    listener.deferred.rethrow(ctx);
    check(ctx);
    return result;
}

// ---- Prediction: progress(double share) returns nothing, or false to cancel ----

template <typename Progress>
vg_prediction predict(vg_context *ctx, vg_predictor *predictor, const vg_voxels &scan, Progress progress,
                      const vg_prediction_options &settings = {}) {
    return detail::predict_with(ctx, progress, settings, [&](const vg_prediction_options *all) {
        return vg_predictor_run(predictor, &scan, all);
    });
}

template <typename Progress>
vg_prediction predict(vg_context *ctx, vg_predictor *predictor, const vg_dataset *dataset, int64_t index,
                      Progress progress, const vg_prediction_options &settings = {}) {
    return detail::predict_with(ctx, progress, settings, [&](const vg_prediction_options *all) {
        return vg_predictor_run_case(predictor, dataset, index, all);
    });
}

// ---- The tape ----

// vg_custom_apply_many with forward(vg_custom_call *, const vg::Tensors &inputs), which returns the results,
// and backward(vg_custom_call *, const vg::Tensors &grads), which returns a gradient or VG_NONE for each input.
// The tape keeps the second until it has run, so capture by value. They have no use for vg_custom_state.
template <typename Forward, typename Backward>
Tensors custom_op(vg_context *ctx, const char *name, const Tensors &inputs, int64_t output_count,
                  Forward forward, Backward backward) {
    struct State {
        Forward *forward;
        Backward *given, *backward; // the second is the call's own, from when forward runs
    } const state{&forward, &backward, nullptr};
    vg_custom_op op{};
    op.name = name;
    op.state_bytes = sizeof state;
    op.release = [](void *own) noexcept { delete static_cast<State *>(own)->backward; };
    op.forward_many = [](vg_custom_call *call, const vg_tensor *given, vg_tensor *outputs) noexcept {
        State &own = *static_cast<State *>(vg_custom_state(call));
        detail::guarded(vg_custom_context(call), [&] {
            own.backward = std::make_unique<Backward>(std::move(*own.given)).release();
            const Tensors all(given, given + vg_custom_input_count(call));
            detail::give(vg_custom_context(call), detail::as_tensors((*own.forward)(call, all)), outputs,
                         vg_custom_output_count(call));
        });
    };
    op.backward_many = [](vg_custom_call *call, const vg_tensor *grads, vg_tensor *input_grads) noexcept {
        State &own = *static_cast<State *>(vg_custom_state(call));
        detail::guarded(vg_custom_context(call), [&] {
            const Tensors all(grads, grads + vg_custom_output_count(call));
            detail::give(vg_custom_context(call), detail::as_tensors((*own.backward)(call, all)), input_grads,
                         vg_custom_input_count(call));
        });
    };
    Tensors outputs(static_cast<size_t>(std::clamp<int64_t>(output_count, 1, VG_CUSTOM_MAX_OUTPUTS)));
    vg_custom_apply_many(ctx, &op, list(inputs), outputs.data(), output_count, &state);
    return outputs;
}

// vg_custom_parallel_for with task(int64_t task, int thread). After an exception, no further task starts.
template <typename Task> void parallel_for(vg_custom_call *call, int64_t count, Task task) {
    struct Job {
        const Task &task;
        detail::Deferred deferred;
    } job{task, {}};
    const auto run = [](void *shared, int64_t index, int thread) noexcept {
        Job &self = *static_cast<Job *>(shared);
        self.deferred.run([&] { self.task(index, thread); });
    };
    vg_custom_parallel_for(call, count, run, &job);
    job.deferred.rethrow(vg_custom_context(call));
}

// vg_checkpoint with function(const vg::Tensors &inputs). Backward runs it again, so what it refers to must
// last.
template <typename Function> vg_tensor checkpoint(vg_context *ctx, const Tensors &inputs, Function function) {
    static_assert(std::is_trivially_copyable_v<Function> && alignof(Function) <= alignof(max_align_t),
                  "the tape copies the lambda as bytes, so it may capture only references and plain values");
    const auto bound = detail::bind(ctx, function, inputs);
    return vg_checkpoint(ctx, bound.run, list(inputs), &bound, sizeof bound);
}

// ---- Checks of function(const vg::Tensors &inputs). An exception fails the check, as any error does ----

template <typename Function>
vg_gradcheck_result gradcheck(vg_context *ctx, const Tensors &inputs, Function function,
                              const vg_gradcheck_options &settings = {}) {
    auto bound = detail::bind(ctx, std::move(function), inputs);
    return vg_gradcheck(ctx, bound.run, &bound, list(inputs), &settings);
}

// The function returns `output_count` tensors.
template <typename Function>
vg_gradcheck_result gradcheck_many(vg_context *ctx, const Tensors &inputs, int64_t output_count,
                                   Function function, const vg_gradcheck_options &settings = {}) {
    auto bound = detail::bind(ctx, std::move(function), inputs, output_count);
    return vg_gradcheck_many(ctx, bound.run_many, &bound, list(inputs), output_count, &settings);
}

template <typename Function>
vg_gradcheck_result gradcheck_module(vg_context *ctx, vg_module *module, const Tensors &inputs,
                                     Function function, const vg_gradcheck_options &settings = {}) {
    auto bound = detail::bind(ctx, std::move(function), inputs);
    return vg_gradcheck_module(module, bound.run, &bound, list(inputs), &settings);
}

template <typename Function>
vg_gradcheck_result driftcheck(vg_context *ctx, const Tensors &inputs, Function function,
                               const vg_driftcheck_options &settings = {}) {
    auto bound = detail::bind(ctx, std::move(function), inputs);
    return vg_driftcheck(ctx, bound.run, &bound, list(inputs), &settings);
}

template <typename Function>
vg_gradcheck_result driftcheck_module(vg_context *ctx, vg_module *module, const Tensors &inputs,
                                      Function function, const vg_driftcheck_options &settings = {}) {
    auto bound = detail::bind(ctx, std::move(function), inputs);
    return vg_driftcheck_module(module, bound.run, &bound, list(inputs), &settings);
}

} // namespace vg

#endif
