// Register tiles, which hold consecutive columns of a row, and the dense panels that they load.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "parallel.h"

namespace subpool {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// How many entries ahead a row is prefetched.
constexpr int64_t kPrefetchDistance = 64;

template <class T, int Bytes, class Vector>
T sum_lanes(Vector lanes) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return lanes[0] + lanes[1];
  } else {
    typedef T Half __attribute__((vector_size(Bytes / 2)));
    Half halves[2];
    std::memcpy(halves, &lanes, Bytes);
    return sum_lanes<T, Bytes / 2>(halves[0] + halves[1]);
  }
}

template <class T>
void pad_row(const T* in, int width, T factor, T* out, int padded) {
#pragma omp simd
  for (int i = 0; i < padded; ++i) out[i] = i < width ? factor * in[i] : 0;
}

template <class T, int Bytes, int Count>
struct Tile {
  typedef T Vector __attribute__((vector_size(Bytes)));
  static constexpr int kCount = Count, kLanes = Bytes / sizeof(T), kWidth = Count * kLanes;

  Vector parts[Count] = {};

  static Vector load(const T* row, int part) {
    Vector vector;
    std::memcpy(&vector, row + part * kLanes, Bytes);
    return vector;
  }

  static void prefetch(const T* row) {
    for (int byte = 0; byte < Count * Bytes; byte += 64) __builtin_prefetch(row + byte / sizeof(T));
  }

  void add(const T* row) {
    for (int i = 0; i < Count; ++i) parts[i] += load(row, i);
  }
  void add(const T* row, T weight) {
    for (int i = 0; i < Count; ++i) parts[i] += weight * load(row, i);
  }
  void add(const Tile& other, T weight = 1) {
    for (int i = 0; i < Count; ++i) parts[i] += weight * other.parts[i];
  }
  void scale(T factor) {
    for (int i = 0; i < Count; ++i) parts[i] *= factor;
  }

  T dot(const T* row, int width) const {
    T padded[kWidth];
    if (width < kWidth) pad_row<T>(std::exchange(row, padded), width, 1, padded, kWidth);
    Vector lanes = {};
    for (int i = 0; i < Count; ++i) lanes += parts[i] * load(row, i);
    return sum_lanes<T, Bytes>(lanes);
  }

  // Only the last vector can be partly outside `width`.
  void store(T* out, int width) const {
    for (int i = 0; i < Count - 1; ++i) std::memcpy(out + i * kLanes, &parts[i], Bytes);
    const Vector last = parts[Count - 1];
    const int stored_count = kWidth - kLanes;
    if (width == kWidth) {
      std::memcpy(out + stored_count, &last, Bytes);
    } else {
      store_lanes(out + stored_count, last, width - stored_count);
    }
  }

 private:
  static void store_lanes(T* out, Vector vector, int lanes) {
#ifdef __AVX512F__
    __m512i wide = {};
    std::memcpy(&wide, &vector, Bytes);
    _mm512_mask_storeu_epi32(out, (1u << (lanes * sizeof(T) / 4)) - 1, wide);
#else
    for (int i = 0; i < kLanes - 1; ++i) {
      if (i < lanes) out[i] = vector[i];
    }
#endif
  }
};

// Calls body(tile) with the narrowest tile of at most MaxCount vectors that fits `width` columns.
template <class T, int MaxCount, int Bytes = 16, int Count = 1, class Body>
void dispatch_tile(int width, const Body& body) {
  if (width <= Tile<T, Bytes, Count>::kWidth) {
    body(Tile<T, Bytes, Count>{});
  } else if constexpr (Bytes < kVectorBytes) {
    dispatch_tile<T, MaxCount, 2 * Bytes, 1>(width, body);
  } else if constexpr (Count < MaxCount) {
    dispatch_tile<T, MaxCount, Bytes, Count + 1>(width, body);
  }
}

// Splits `columns` into tiles, and calls body(tile, first column, width) for each.
template <class T, int MaxCount, class Body>
void for_column_tiles(int64_t columns, const Body& body) {
  constexpr int kStep = MaxCount * kVectorBytes / sizeof(T);
  for (int64_t column = 0; column < columns; column += kStep) {
    const int width = std::min<int64_t>(kStep, columns - column);
    dispatch_tile<T, MaxCount>(width, [&](auto tile) { body(tile, column, width); });
  }
}

template <class T>
struct Strided {
  const T* data;
  int64_t stride;

  const T* operator[](int64_t row) const { return data + row * stride; }
};

// Columns [first, first + width) of x, with rows readable up to `padded` elements. They are copied
// if padding or scaling requires it, or if `compact` is set and they are strided or unaligned.
template <class T>
class Panel {
 public:
  Panel(const Context& context, Dense<const T> x, int64_t first, int width, int padded,
        bool compact = false, const T* scale = nullptr)
      : rows_{x.data + first, x.width} {
    const bool aligned = reinterpret_cast<uintptr_t>(x.data) % 64 == 0;
    if (width == padded && !scale && (!compact || (width == x.width && aligned))) return;
    copy_ = allocate_array<T>(x.rows * padded);
    for_dense_rows(context, x.rows, padded, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        pad_row<T>(x[row] + first, width, scale ? scale[row] : 1, &copy_[row * padded], padded);
      }
    });
    rows_ = {copy_.get(), padded};
  }

  Strided<T> rows() const { return rows_; }

 private:
  Strided<T> rows_;
  PooledArray<T> copy_;
};

template <class T>
T dot(const T* a, const T* b, int64_t width) {
  using Sum = Tile<T, kVectorBytes, 1>;
  typename Sum::Vector lanes = {};
  int64_t i = 0;
  for (; i + Sum::kLanes <= width; i += Sum::kLanes)
    lanes += Sum::load(a + i, 0) * Sum::load(b + i, 0);
  T sum = sum_lanes<T, kVectorBytes>(lanes);
  for (; i < width; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace subpool
