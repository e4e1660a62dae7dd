#include "arithmetic.h"
#include "tile.h"

namespace subpool {
namespace {

template <class Sum, bool Weighted, bool Prefetch, class T>
void multiply_rows(const CsrView matrix, const Factors<T> factors, const Strided<T> x,
                   int64_t first, int64_t last, T* out, int64_t out_stride, int width) {
  // Narrow tiles need several independent accumulators to hide the latency of an addition.
  constexpr int kAccumulators = Sum::kCount == 1 ? 4 : Sum::kCount <= 4 ? 2 : 1;
  const int32_t* const indices = matrix.indices;
  const int64_t last_entry = matrix.entries() - 1;
  const auto add = [&](Sum& sum, int64_t entry) {
    if constexpr (Prefetch)
      Sum::prefetch(x[indices[std::min(entry + kPrefetchDistance, last_entry)]]);
    if constexpr (Weighted) {
      sum.add(x[indices[entry]], factors.entries[entry]);
    } else {
      sum.add(x[indices[entry]]);
    }
  };
  for (int64_t row = first; row < last; ++row) {
    Sum sums[kAccumulators];
    int64_t entry = matrix.indptr[row];
    const int64_t end = matrix.indptr[row + 1];
    for (; entry + kAccumulators <= end; entry += kAccumulators) {
      for (int i = 0; i < kAccumulators; ++i) add(sums[i], entry + i);
    }
    for (; entry < end; ++entry) add(sums[0], entry);
    for (int i = 1; i < kAccumulators; ++i) sums[0].add(sums[i]);
    if (factors.rows) sums[0].scale(factors.rows[row]);
    sums[0].store(out + row * out_stride, width);
  }
}

template <class Sum, bool Weighted, class T>
auto select_loop(int64_t columns) {
  // Prefetch only wide tiles of a large panel: out-of-order execution hides the other cache misses.
  if constexpr (sizeof(Sum) >= 128) {
    if (exceeds_cache(columns * sizeof(Sum))) return multiply_rows<Sum, Weighted, true, T>;
  }
  return multiply_rows<Sum, Weighted, false, T>;
}

}  // namespace

template <class T>
void spmm(const Context& context, const CsrView& matrix, Factors<T> factors, Dense<const T> x,
          Dense<T> out) {
  constexpr int kMaxCount = std::min(8, 256 / kVectorBytes);
  // A compact copy of a column tile is amortized if each of its rows is read many times.
  const bool is_reused = matrix.entries() >= 16 * matrix.columns;
  for_column_tiles<T, kMaxCount>(x.width, [&]<class Sum>(Sum, int64_t column, int width) {
    const Panel<T> panel(context, x, column, width, Sum::kWidth, is_reused, factors.columns);
    const auto loop =
        factors.entries ? select_loop<Sum, true, T>(x.rows) : select_loop<Sum, false, T>(x.rows);
    for_sparse_rows(context, matrix, 1 << 13, [&](int64_t first, int64_t last, int) {
      loop(matrix, factors, panel.rows(), first, last, out.data + column, out.width, width);
    });
  });
}

template void spmm(const Context&, const CsrView&, Factors<float>, Dense<const float>,
                   Dense<float>);
template void spmm(const Context&, const CsrView&, Factors<double>, Dense<const double>,
                   Dense<double>);

}  // namespace subpool
