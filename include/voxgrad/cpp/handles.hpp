// Objects that end what they hold. Each converts to the pointer that the C functions take.
#ifndef VOXGRAD_CPP_HANDLES_HPP
#define VOXGRAD_CPP_HANDLES_HPP

#include <memory>
#include <vector>

#include "voxgrad/cpp/errors.hpp"

namespace vg {

// The address of a temporary, for one call: vg_conv3d(x, w, b, vg::options<vg_conv_options>({.groups = 2})).
template <typename Options> const Options *options(const Options &given) noexcept {
    return &given;
}

// It can be moved but not copied. When it ends, so does everything in it, and its handles become empty.
class Context {
public:
    explicit Context(const vg_context_options &settings = {}) : state_(std::make_shared<State>()) {
        state_->context.reset(vg_context_create(&settings));
        check();
    }
    Context(Context &&) noexcept = default;
    Context &operator=(Context &&) noexcept = default;
    Context(const Context &) = delete;
    Context &operator=(const Context &) = delete;

    vg_context *get() const noexcept {
        return state_ ? state_->context.get() : nullptr;
    }
    operator vg_context *() const noexcept {
        return get();
    }
    void check() const {
        vg::check(get());
    }

    // Keeps an object until the context has ended, such as what a callback's `user` points to.
    template <typename Object> Object *keep(Object object) {
        if (!state_) check();
        const auto kept = std::make_shared<Object>(std::move(object));
        state_->kept.push_back(kept);
        return kept.get();
    }

private:
    template <typename Object, void (*destroy)(Object *)> friend class Handle;

    // The context ends first, because its threads may still be calling what is kept.
    struct State {
        std::vector<std::shared_ptr<void>> kept;
        std::unique_ptr<vg_context, void (*)(vg_context *)> context{nullptr, vg_context_destroy};
    };
    std::shared_ptr<State> state_;
};

// Owns what a C function has made in a context: vg::Module model(ctx, vg_unet(ctx, 1, 3, nullptr)).
template <typename Object, void (*destroy)(Object *)> class Handle {
public:
    Handle() noexcept = default;

    // Throws the context's error if `object` is null.
    Handle(const Context &ctx, Object *object) : alive_(ctx.state_), object_(object) {
        if (object) return;
        ctx.check();
        throw Error(VG_ERROR_ARGUMENT, "vg::Handle: the object is null");
    }
    Handle(Handle &&other) noexcept
        : alive_(std::move(other.alive_)), object_(std::exchange(other.object_, nullptr)) {}
    Handle &operator=(Handle other) noexcept {
        alive_.swap(other.alive_);
        std::swap(object_, other.object_);
        return *this;
    }
    ~Handle() {
        if (get()) destroy(object_);
    }

    // Null once the context has ended.
    Object *get() const noexcept {
        return alive_.expired() ? nullptr : object_;
    }
    operator Object *() const &noexcept {
        return get();
    }
    operator Object *() const && = delete; // the pointer would outlive a temporary handle

    // Gives up the object, for a call that takes it over, as vg_module_add and vg_predictor_add do.
    Object *release() noexcept {
        Object *object = get();
        object_ = nullptr;
        return object;
    }

private:
    std::weak_ptr<void> alive_;
    Object *object_ = nullptr;
};

using Module = Handle<vg_module, vg_module_destroy>;
using Optimizer = Handle<vg_optimizer, vg_optimizer_destroy>;
using Ema = Handle<vg_ema, vg_ema_destroy>;
using Dataset = Handle<vg_dataset, vg_dataset_destroy>;
using Loader = Handle<vg_loader, vg_loader_destroy>;
using Predictor = Handle<vg_predictor, vg_predictor_destroy>;
using Replica = Handle<vg_replica, vg_replica_destroy>;

// The tensors that are made while it lives die with it. It must end before its context does.
class Scope {
public:
    explicit Scope(vg_context *ctx) noexcept : scope_(vg_scope_begin(ctx)) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() {
        if (is_open_) vg_scope_end(scope_);
    }

    // Ends the scope now, and hands `result` on to the one around it.
    vg_tensor end(vg_tensor result) noexcept {
        is_open_ = false;
        return vg_scope_return(scope_, result);
    }

private:
    vg_scope scope_;
    bool is_open_ = true;
};

// A scope in which nothing is recorded for backward.
class NoGrad : public Scope {
public:
    explicit NoGrad(vg_context *ctx) noexcept : Scope(ctx) {
        vg_set_grad_enabled(ctx, false);
    }
};

} // namespace vg

#endif
