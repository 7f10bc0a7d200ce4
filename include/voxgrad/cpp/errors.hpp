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
    char opening[64] = ""; // of the message that it left, which tells it from a later error
};

inline Caught &caught() noexcept {
    static thread_local Caught latest;
    return latest;
}

inline void record_exception(vg_context *ctx, const char *what) noexcept {
    if (!vg_ok(ctx)) return;
    vg_fail(ctx, VG_ERROR_EXCEPTION, "%s", what);
    Caught &latest = caught();
    latest.context = ctx;
    latest.exception = std::current_exception();
    snprintf(latest.opening, sizeof latest.opening, "%.63s", vg_error_message(ctx));
}

// Calls the function, and turns what it throws into the context's error.
template <typename Function> void guarded(vg_context *ctx, Function &&function) noexcept {
    try {
        function();
    } catch (const Error &error) {
        vg_fail(ctx, error.status(), "%s", error.what());
    } catch (const std::exception &exception) {
        record_exception(ctx, exception.what());
    } catch (...) {
        record_exception(ctx, "a callback threw an exception");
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
    detail::Caught &latest = detail::caught();
    if (status == VG_ERROR_EXCEPTION && latest.context == ctx && latest.exception &&
        message.find(latest.opening) != std::string::npos)
        std::rethrow_exception(std::exchange(latest.exception, nullptr));
    throw Error(status, message.c_str());
}

} // namespace vg

#endif
