// Operators on vg_tensor, and its way to and from containers. A tensor still belongs to its scope.
#ifndef VOXGRAD_CPP_TENSORS_HPP
#define VOXGRAD_CPP_TENSORS_HPP

#include <iterator>
#include <type_traits>
#include <vector>

#include "voxgrad/cpp/errors.hpp"

// These are global like vg_tensor itself, so that they are found from any namespace.
inline vg_tensor operator+(vg_tensor a, vg_tensor b) noexcept {
    return vg_add(a, b);
}
inline vg_tensor operator-(vg_tensor a, vg_tensor b) noexcept {
    return vg_sub(a, b);
}
inline vg_tensor operator*(vg_tensor a, vg_tensor b) noexcept {
    return vg_mul(a, b);
}
inline vg_tensor operator/(vg_tensor a, vg_tensor b) noexcept {
    return vg_div(a, b);
}
inline vg_tensor operator-(vg_tensor a) noexcept {
    return vg_neg(a);
}
inline vg_tensor operator+(vg_tensor a, double b) noexcept {
    return vg_add_scalar(a, b);
}
inline vg_tensor operator-(vg_tensor a, double b) noexcept {
    return vg_sub_scalar(a, b);
}
inline vg_tensor operator*(vg_tensor a, double b) noexcept {
    return vg_mul_scalar(a, b);
}
inline vg_tensor operator/(vg_tensor a, double b) noexcept {
    return vg_div_scalar(a, b);
}
inline vg_tensor operator+(double a, vg_tensor b) noexcept {
    return b + a;
}
inline vg_tensor operator-(double a, vg_tensor b) noexcept {
    return -b + a;
}
inline vg_tensor operator*(double a, vg_tensor b) noexcept {
    return b * a;
}
inline vg_tensor operator/(double a, vg_tensor b) noexcept {
    return vg_full(vg_context_of(b), vg_dtype_of(b), VG_SCALAR, a) / b;
}

// These make `a` the handle of a new tensor. The one that it stood for keeps its values.
template <typename Operand> vg_tensor &operator+=(vg_tensor &a, Operand b) noexcept {
    return a = a + b;
}
template <typename Operand> vg_tensor &operator-=(vg_tensor &a, Operand b) noexcept {
    return a = a - b;
}
template <typename Operand> vg_tensor &operator*=(vg_tensor &a, Operand b) noexcept {
    return a = a * b;
}
template <typename Operand> vg_tensor &operator/=(vg_tensor &a, Operand b) noexcept {
    return a = a / b;
}

namespace vg {

using Tensors = std::vector<vg_tensor>;

// The C form of a list, for one call: vg_forward_many(model, vg::list({image, gate}), outputs, 2).
inline vg_tensors list(const Tensors &tensors) noexcept {
    return {tensors.data(), static_cast<int64_t>(tensors.size())};
}

template <typename Value> constexpr vg_dtype dtype_of() noexcept {
    constexpr vg_dtype dtype = std::is_same_v<Value, float>     ? VG_F32
                               : std::is_same_v<Value, double>  ? VG_F64
                               : std::is_same_v<Value, uint8_t> ? VG_U8
                               : std::is_same_v<Value, int32_t> ? VG_I32
                               : std::is_same_v<Value, int64_t> ? VG_I64
                                                                : VG_NO_DTYPE;
    static_assert(dtype != VG_NO_DTYPE, "a tensor holds float, double, uint8_t, int32_t or int64_t");
    return dtype;
}

// A copy of an array, a vector or a span in row-major order. Fails unless it has the shape's number of values.
template <typename Container> vg_tensor from_data(vg_context *ctx, vg_shape shape, const Container &values) {
    constexpr vg_dtype dtype = dtype_of<std::decay_t<decltype(*std::data(values))>>();
    const vg_tensor row = vg_from_data(ctx, dtype, VG_SHAPE(std::size(values)), std::data(values));
    const vg_tensor result = vg_reshape(row, shape);
    vg_release(row);
    return result;
}

namespace detail {
inline void check_context_of(vg_tensor tensor) {
    if (!vg_context_of(tensor))
        throw Error(VG_ERROR_ARGUMENT, "the tensor to read is VG_NONE, or was computed from it");
    check(vg_context_of(tensor));
}
} // namespace detail

// The elements in row-major order, converted to `Value`.
template <typename Value = float> std::vector<Value> read(vg_tensor tensor) {
    std::vector<Value> values(static_cast<size_t>(vg_numel(tensor)));
    if (!values.empty()) vg_read(tensor, dtype_of<Value>(), values.data(), static_cast<int64_t>(values.size()));
    detail::check_context_of(tensor);
    return values;
}

// The value of a tensor with one element.
inline double item(vg_tensor tensor) {
    const double value = vg_item(tensor);
    detail::check_context_of(tensor);
    return value;
}

} // namespace vg

#endif
