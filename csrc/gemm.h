// GEMM of a block of rows and a small matrix. General BLAS builds pack their operands for square
// shapes, and MKL does not use AVX-512 on other vendors' processors.
#pragma once

#include "tile.h"

namespace subpool {

// The width of the micro-kernel in SIMD vectors. Its accumulators must fit in the registers.
constexpr int kProductVectors = kVectorBytes == 64 ? 4 : 2;

// A strided view of a matrix or its transpose.
template <class T>
struct Operand {
  const T* data;
  int64_t rows, width, row_stride, column_stride;

  static Operand from_dense(Dense<const T> x) { return {x.data, x.rows, x.width, x.width, 1}; }
  Operand transposed() const { return {data, width, rows, column_stride, row_stride}; }
};

template <class T>
int64_t get_padded_width(int64_t width) {
  return ceil_div(width * sizeof(T), 64) * 64 / sizeof(T);
}

// A right operand, packed as consecutive column tiles whose rows are padded to whole vectors.
template <class T>
class PackedOperand {
 public:
  PackedOperand(int64_t max_rows, int64_t width)
      : width_(width), values_(allocate_array<T>(max_rows * get_padded_width<T>(width))) {}

  void fill(Operand<T> x) {
    rows_ = x.rows;
    for_tiles([&]<class Sum>(Sum, T* tile, int64_t column, int width) {
      for (int64_t row = 0; row < x.rows; ++row, tile += Sum::kWidth) {
        const T* values = x.data + row * x.row_stride + column * x.column_stride;
        if (x.column_stride == 1) {
          pad_row<T>(values, width, 1, tile, Sum::kWidth);
        } else {
          for (int i = 0; i < Sum::kWidth; ++i)
            tile[i] = i < width ? values[i * x.column_stride] : 0;
        }
      }
    });
  }

  // Calls body(tile, its values, first column, width).
  template <class Body>
  void for_tiles(const Body& body) const {
    for_column_tiles<T, kProductVectors>(width_, [&](auto tile, int64_t column, int width) {
      body(tile, values_.get() + column * rows_, column, width);
    });
  }

 private:
  int64_t rows_ = 0, width_;
  PooledArray<T> values_;
};

// Address ranges that the next block reads. The micro-kernel prefetches one cache line per step.
class PrefetchQueue {
 public:
  void clear() { ranges_.clear(); }

  template <class T>
  void push_next(Dense<T> block) {
    const uintptr_t bytes = block.size() * sizeof(T);
    const uintptr_t first = reinterpret_cast<uintptr_t>(block.data) + bytes;
    ranges_.push_back({first, first + bytes});
  }

  // Returns the first address and the byte stride for `steps` prefetches.
  std::pair<uintptr_t, int64_t> pop(int64_t steps) {
    if (ranges_.empty()) return {reinterpret_cast<uintptr_t>(this), 0};
    auto& [next, end] = ranges_.back();
    const uintptr_t first = std::exchange(next, next + 64 * steps);
    if (next >= end) ranges_.pop_back();
    return {first, 64};
  }

 private:
  std::vector<std::pair<uintptr_t, uintptr_t>> ranges_;
};

namespace detail {

template <class Sum>
constexpr int kMicroKernelRows = Sum::kCount == kProductVectors ? 6 : 8;

template <class Sum, int Rows = kMicroKernelRows<Sum>, class T, class Finish>
[[gnu::noinline]] void multiply_tile(const Operand<T> left, const T* right, int64_t first,
                                     PrefetchQueue& queue, const Finish finish) {
  for (; first + Rows <= left.rows; first += Rows) {
    Sum sums[Rows];
    const T* factors = left.data + first * left.row_stride;
    auto [line, stride] = queue.pop(left.width);
    for (int64_t k = 0; k < left.width; ++k, factors += left.column_stride, line += stride) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
        sums[i].add(right + k * Sum::kWidth, factors[i * left.row_stride]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) finish(first + i, sums[i]);
  }
  if constexpr (Rows > 1) {
    if (first < left.rows)
      multiply_tile<Sum, (Rows > 4 ? 4 : Rows / 2)>(left, right, first, queue, finish);
  }
}

}  // namespace detail

// out = left @ right. With `Accumulate`, out += left @ right, and its rows must be padded to
// `get_padded_width`.
template <bool Accumulate, class T>
void multiply(Operand<T> left, const PackedOperand<T>& right, Dense<T> out, PrefetchQueue& queue) {
  right.for_tiles([&]<class Sum>(Sum, const T* tile, int64_t column, int width) {
    detail::multiply_tile<Sum>(left, tile, 0, queue, [=](int64_t row, Sum sum) {
      if constexpr (Accumulate) sum.add(out[row] + column);
      sum.store(out[row] + column, Accumulate ? Sum::kWidth : width);
    });
  });
}

}  // namespace subpool
