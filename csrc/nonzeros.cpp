#include "structure.h"

namespace subpool {

template <class T>
Csr find_nonzeros(const Context& context, Dense<const T> x, int64_t max_entries) {
  const auto write = [x](int64_t row, int32_t* out) {
    for (int64_t first = 0; first < x.width; first += 64) {
      const T* block = x[row] + first;
      const int size = std::min<int64_t>(64, x.width - first);
      // Most blocks are all zero, and this loop finds that out in a few vector steps.
      int has_nonzero = 0;
      for (int i = 0; i < size; ++i) has_nonzero |= block[i] != 0;
      for (int i = 0; has_nonzero && i < size; ++i) {
        *out = first + i;
        out += block[i] != 0;
      }
    }
    return out;
  };
  return collect_rows(
      context, {x.rows, x.width, max_entries}, [&](int64_t) { return x.width; },
      [&] { return write; });
}

template <class T>
bool equals_sparse(const Context& context, Dense<const T> x, CsrView matrix,
                   Dense<const T> entries) {
  std::atomic<bool> equal = true;
  for_dense_rows(context, x.rows, x.width, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last && equal; ++row) {
      const T* values = x[row];
      int32_t count = 0;
      for (int64_t i = 0; i < x.width; ++i) count += values[i] != 0;
      for (int64_t entry = matrix.indptr[row]; entry < matrix.indptr[row + 1]; ++entry) {
        if (values[matrix.indices[entry]] != entries.data[entry]) equal = false;
      }
      if (count != matrix.size(row)) equal = false;
    }
  });
  return equal;
}

template bool equals_sparse(const Context&, Dense<const float>, CsrView, Dense<const float>);
template bool equals_sparse(const Context&, Dense<const double>, CsrView, Dense<const double>);
template Csr find_nonzeros(const Context&, Dense<const float>, int64_t);
template Csr find_nonzeros(const Context&, Dense<const double>, int64_t);

}  // namespace subpool
