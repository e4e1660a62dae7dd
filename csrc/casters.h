// pybind11 type casters. Arrays must be contiguous and of the exact dtype, and are never converted.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "arithmetic.h"
#include "structure.h"

namespace subpool {

template <class T>
using In = Dense<const T>;
template <class T>
using Out = Dense<T>;

}  // namespace subpool

namespace pybind11::detail {

using namespace subpool;

// A NumPy array as a view. None is a null matrix.
template <class T>
struct type_caster<Dense<T>> {
  PYBIND11_TYPE_CASTER(Dense<T>, const_name("numpy.ndarray"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    if (!array_t<std::remove_const_t<T>, array::c_style>::check_(source)) return false;
    const auto matrix = reinterpret_borrow<array>(source);
    if (matrix.ndim() != 1 && matrix.ndim() != 2) return false;
    value = {static_cast<T*>(const_cast<void*>(matrix.data())), matrix.shape(0),
             matrix.ndim() == 2 ? matrix.shape(1) : 1};
    return true;
  }
};

// The tuple (indptr, indices, columns).
template <>
struct type_caster<CsrView> {
  PYBIND11_TYPE_CASTER(CsrView, const_name("tuple"));

  bool load(handle source, bool) {
    using Parts = std::tuple<Dense<const int64_t>, Dense<const int32_t>, int64_t>;
    const auto [indptr, indices, columns] = source.cast<Parts>();
    value = {indptr.data, indices.data, indptr.rows - 1, columns};
    return true;
  }
};

// A struct as the tuple of its fields.
template <class Struct, class... Fields>
struct fields_caster {
  PYBIND11_TYPE_CASTER(Struct, const_name("tuple"));

  bool load(handle source, bool convert) {
    make_caster<std::tuple<Fields...>> fields;
    if (!fields.load(source, convert)) return false;
    value = std::apply([](auto... field) { return Struct{field...}; },
                       cast_op<std::tuple<Fields...>>(std::move(fields)));
    return true;
  }
};

template <>
struct type_caster<Incidence> : fields_caster<Incidence, CsrView, In<int32_t>> {};
template <class T>
struct type_caster<Activation<T>>
    : fields_caster<Activation<T>, In<T>, In<T>, In<T>, bool, double, In<int64_t>> {};
template <class T>
struct type_caster<Layer<T>> : fields_caster<Layer<T>, Out<T>, Out<T>, Out<T>, In<T>, Out<T>, bool,
                                             std::optional<Activation<T>>> {};
template <class T>
struct type_caster<AdamWState<T>>
    : fields_caster<AdamWState<T>, Out<T>, Out<T>, Out<T>, Out<float>, T, In<T>> {};
template <>
struct type_caster<WalkConfig> : fields_caster<WalkConfig, int64_t, int64_t, uint64_t, bool> {};
template <>
struct type_caster<AdamWConfig>
    : fields_caster<AdamWConfig, double, double, double, double, double> {};

// The tuple (indptr, indices), in arrays that own the kernel's memory.
template <>
struct type_caster<Csr> {
  static constexpr auto name = const_name("tuple");

  template <class T>
  static array_t<T> to_owning_array(Buffer<T>& buffer) {
    T* data = buffer.release();
    return array_t<T>(buffer.size(), data, capsule(data, [](void* block) { std::free(block); }));
  }

  static handle cast(Csr&& matrix, return_value_policy, handle) {
    return pybind11::make_tuple(to_owning_array(matrix.indptr), to_owning_array(matrix.indices))
        .release();
  }
};

// The thread count.
template <>
struct type_caster<Context> {
  PYBIND11_TYPE_CASTER(Context, const_name("int"));

  bool load(handle source, bool) {
    value = {source.cast<int>(), [] {
               const gil_scoped_acquire gil;
               if (PyErr_CheckSignals() != 0) throw error_already_set();
             }};
    return true;
  }
};

}  // namespace pybind11::detail
