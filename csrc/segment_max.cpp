#include <cmath>

#include "arithmetic.h"
#include "slices.h"

namespace subpool {
namespace {

// Per column, the running maximum and the first node that attains it.
template <class Line>
struct RunningMax {
  using Ids = decltype(typename Line::Vector{} > typename Line::Vector{});

  Line maxima;
  Ids ids[Line::kCount];

  static RunningMax from_line(const auto* line, int32_t node) {
    RunningMax state;
    for (int i = 0; i < Line::kCount; ++i) {
      state.maxima.parts[i] = Line::load(line, i);
      state.ids[i] = Ids{} + node;
    }
    return state;
  }

  // With `Serial`, the next update depends on one max instruction, not on a compare and a blend.
  template <bool Serial = false>
  void update(const auto* line, int32_t node) {
    for (int i = 0; i < Line::kCount; ++i) {
      const auto value = Line::load(line, i);
      const auto maximum = value > maxima.parts[i] ? value : maxima.parts[i];
      ids[i] =
          (Serial ? maximum != maxima.parts[i] : value > maxima.parts[i]) ? Ids{} + node : ids[i];
      maxima.parts[i] = maximum;
    }
  }

  void merge(const RunningMax& updated, auto decode_node) {
    for (int i = 0; i < Line::kCount; ++i)
      ids[i] = updated.maxima.parts[i] > maxima.parts[i] ? decode_node(updated.ids[i]) : ids[i];
    maxima = updated.maxima;
  }

  template <class T>
  void store(T* out, int32_t* argmax, int width) const {
    maxima.store(out, width);
    std::conditional_t<sizeof(T) == 4, int32_t, int64_t> lanes[Line::kWidth];
    for (int i = 0; i < Line::kCount; ++i) {
      const Ids part = ids[i];
      std::memcpy(lanes + i * Line::kLanes, &part, sizeof part);
    }
    std::copy_n(lanes, std::min(width, Line::kWidth), argmax);
  }
};

template <class Line, bool Prefetch, class T>
void maximize_rows(const CsrView matrix, const Strided<T> x, int64_t first, int64_t last,
                   int64_t column, int width, Dense<T> out, Dense<int32_t> argmax) {
  const int64_t last_entry = matrix.entries() - 1;
  for (int64_t row = first; row < last; ++row) {
    const int32_t first_node = *matrix.begin(row);  // every row has its diagonal entry
    auto state = RunningMax<Line>::from_line(x[first_node], first_node);
    for (int64_t entry = matrix.indptr[row] + 1; entry < matrix.indptr[row + 1]; ++entry) {
      if constexpr (Prefetch)
        Line::prefetch(x[matrix.indices[std::min(entry + kPrefetchDistance, last_entry)]]);
      state.template update<true>(x[matrix.indices[entry]], matrix.indices[entry]);
    }
    state.store(out[row] + column, argmax[row] + column, width);
  }
}

}  // namespace

template <class T>
void SegmentMax<T>::forward(const Context& context, const CsrView& matrix, Dense<const T> x,
                            Dense<T> out, Dense<int32_t> argmax) {
  // At most 4 vectors, because the argmax ids need as many registers again.
  for_column_tiles<T, 4>(x.width, [&]<class Line>(Line, int64_t column, int width) {
    const Panel<T> panel(context, x, column, width, Line::kWidth);
    const auto loop = exceeds_cache(x.rows * sizeof(Line)) ? maximize_rows<Line, true, T>
                                                           : maximize_rows<Line, false, T>;
    for_sparse_rows(context, matrix, 1 << 13, [&](int64_t first, int64_t last, int) {
      loop(matrix, panel.rows(), first, last, column, width, out, argmax);
    });
  });
}

template <class T>
void SegmentMax<T>::sliced(const Context& context, const CsrView& matrix, const CsrView& slices,
                           Dense<const T> x, Dense<T> out, Dense<int32_t> argmax) {
  const int64_t size = get_band_size(out.rows, slices.rows) + 1;
  for_bands(context, slices, out,
            [&]<class Line>(Line, int64_t first, int64_t rows, const int32_t* band, int64_t column,
                            int width) {
              const auto fill = [=](int64_t node, T* line) {
                pad_row<T>(x[node] + column, width, 1, line, Line::kWidth);
              };
              const auto states = allocate_array<RunningMax<Line>>(size);
              for (int64_t row = 0; row < size; ++row) {
                const int32_t first_node = *matrix.begin(first + std::min(row, rows - 1));
                T line[Line::kWidth];
                fill(first_node, line);
                states[row] = RunningMax<Line>::from_line(line, first_node);
              }
              fold_band<Line>(band, x.rows, states.get(), T(-INFINITY), fill);
              for (int64_t row = 0; row < rows; ++row)
                states[row].store(out[first + row] + column, argmax[first + row] + column, width);
            });
}

// Each task owns one cache line of columns, so no two tasks write to the same element.
template <class T>
void SegmentMax<T>::backward(const Context& context, Dense<const int32_t> argmax,
                             Dense<const T> grad, Dense<T> grad_x) {
  constexpr int kStep = 64 / sizeof(T);
  parallel_for(context, ceil_div(grad.width, kStep), [&](int64_t task, int) {
    const int64_t column = task * kStep;
    const int width = std::min<int64_t>(kStep, grad.width - column);
    const auto sums = allocate_array<T>(grad_x.rows * kStep);
    std::fill_n(sums.get(), grad_x.rows * kStep, 0);
    for (int64_t row = 0; row < grad.rows; ++row) {
      const int64_t prefetch_row = std::min(row + 8, grad.rows - 1);
      __builtin_prefetch(argmax[prefetch_row] + column);
      __builtin_prefetch(grad[prefetch_row] + column);
      for (int i = 0; i < width; ++i) {
        sums[int64_t{argmax[row][column + i]} * kStep + i] += grad[row][column + i];
      }
    }
    for (int64_t row = 0; row < grad_x.rows; ++row) {
      std::copy_n(&sums[row * kStep], width, grad_x[row] + column);
    }
  });
}

template struct SegmentMax<float>;
template struct SegmentMax<double>;

}  // namespace subpool
