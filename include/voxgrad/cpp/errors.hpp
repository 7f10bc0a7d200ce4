// Between the context's errors and exceptions.
//
// An exception must not unwind through the library, which is C. So each lambda runs inside a try block, and
// what it throws becomes the context's error. The exception itself waits here until vg::check throws it again.
#ifndef VOXGRAD_CPP_ERRORS_HPP
#define VOXGRAD_CPP_ERRORS_HPP

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "voxgrad/voxgrad.h"

namespace vg {

class Error : public std::runtime_error {
public:
    Error(vg_status status, const char *message) : std::runtime_error(message), status_(status) {}
    vg_status status() const noexcept {
        return status_;
    }

private:
    vg_status status_;
};

namespace detail {

struct Caught {
    const vg_context *context = nullptr;
    std::exception_ptr exception;
    vg_status status = VG_OK;
    char opening[64] = ""; // of the message that it left, which tells it from a later error
};

// The context's place among this thread's. If too many contexts have one waiting, the exception whose place is
// taken comes out as a vg::Error.
inline Caught &caught(const vg_context *ctx) noexcept {
    static thread_local Caught places[8];
    for (Caught &place : places)
        if (place.context == ctx) return place;
    for (Caught &place : places)
        if (!place.exception) return place;
    return places[0];
}

inline std::exception_ptr take_exception(const vg_context *ctx) noexcept {
    Caught &place = caught(ctx);
    return place.context == ctx ? std::exchange(place.exception, nullptr) : nullptr;
}

inline void record_exception(vg_context *ctx, vg_status status, const char *what) noexcept {
    if (!vg_ok(ctx)) return;
    vg_fail(ctx, status, "%s", what);
    Caught &place = caught(ctx);
    place.context = ctx;
    place.exception = std::current_exception();
    place.status = vg_error(ctx);
    snprintf(place.opening, sizeof place.opening, "%.63s", vg_error_message(ctx));
}

// Calls the function, and turns what it throws into the context's error.
template <typename Function> void guarded(vg_context *ctx, Function &&function) noexcept {
    try {
        function();
    } catch (const Error &error) {
        record_exception(ctx, error.status(), error.what());
    } catch (const std::exception &exception) {
        record_exception(ctx, VG_ERROR_EXCEPTION, exception.what());
    } catch (...) {
        record_exception(ctx, VG_ERROR_EXCEPTION, "a callback threw an exception");
    }
}

} // namespace detail

// If the context has an error, clears it and throws: the exception that a lambda threw on this thread, or else
// a vg::Error.
inline void check(vg_context *ctx) {
    if (vg_ok(ctx)) return;
    const vg_status status = vg_error(ctx);
    const std::string message = vg_error_message(ctx);
    vg_clear_error(ctx);
    const detail::Caught &place = detail::caught(ctx);
    const bool is_the_cause = place.status == status && message.find(place.opening) != std::string::npos;
    if (const std::exception_ptr exception = detail::take_exception(ctx); exception && is_the_cause)
        std::rethrow_exception(exception);
    throw Error(status, message.c_str());
}

} // namespace vg

#endif
