// The forward and backward pass of an `Activation` on the block of `x` that starts at row `first`.
#pragma once

#include <cmath>

#include "arithmetic.h"
#include "random.h"
#include "tile.h"

namespace subpool {
namespace detail {

// As in torch.nn.functional.normalize.
constexpr double kMinNorm = 1e-12;

// Writes the PReLU's input to `out`, and returns the L2 norm that the row was divided by, or 1.
template <class T>
T compute_input(const Activation<T>& config, Dense<const T> rows, int64_t row, T* __restrict out) {
  const int64_t width = rows.width;
  const T *x = rows[row], *bias = config.bias.data;
  if (config.addend) {
    const T* addend = config.addend[row];
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] + addend[i] + bias[i];
  } else {
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] + bias[i];
  }
  if (!config.normalize) return 1;
  const T norm = std::max<T>(std::sqrt(dot(out, out, width)), kMinNorm), inverse = 1 / norm;
  for (int64_t i = 0; i < width; ++i) out[i] *= inverse;
  return norm;
}

// Writes `values` after dropout to `out`, which may be the same row.
template <class T>
void apply_dropout(const Activation<T>& config, int64_t row, const T* values, T* out) {
  const uint32_t drop_threshold = config.dropout * 0x1p32;
  const T scale = 1 / (1 - config.dropout);
  RandomStream random(*config.seed.data, row);
  for (int64_t first = 0; first < config.bias.rows; first += 64) {
    const int count = std::min<int64_t>(64, config.bias.rows - first);
    uint32_t draws[64];
    random.fill(draws, count);
#pragma omp simd
    for (int i = 0; i < count; ++i)
      out[first + i] = values[first + i] * (draws[i] < drop_threshold ? 0 : scale);
  }
}

// Whether only bias and PReLU apply to whole vectors, so that rows stay in registers.
template <class T>
bool is_fast_path(const Activation<T>& config) {
  return !config.addend && !config.normalize && config.dropout == 0 &&
         config.bias.rows * sizeof(T) % kVectorBytes == 0;
}

}  // namespace detail

template <class T>
void activate(const Activation<T>& config, Dense<const T> x, int64_t first, Dense<T> out) {
  const T slope = *config.slope.data;
  if (detail::is_fast_path(config)) {
    return for_column_tiles<T, 4>(x.width, [=, &config]<class Row>(Row bias, int64_t column, int) {
      bias.add(config.bias.data + column);
      for (int64_t row = 0; row < out.rows; ++row) {
        Row u = bias;
        u.add(x[first + row] + column);
        for (auto& part : u.parts) part = part > 0 ? part : slope * part;
        u.store(out[row] + column, Row::kWidth);
      }
    });
  }
  for (int64_t row = 0; row < out.rows; ++row) {
    T* u = out[row];
    detail::compute_input(config, x, first + row, u);
    for (int64_t i = 0; i < out.width; ++i) u[i] = u[i] > 0 ? u[i] : slope * u[i];
    if (config.dropout > 0) detail::apply_dropout(config, first + row, u, u);
  }
}

// Writes the input's gradient to `out`, which may alias that block of `x`. `sums` has three rows:
// the bias gradient and the slope gradient, which are accumulated, and scratch space.
template <class T>
void activate_backward(const Activation<T>& config, Dense<const T> x, int64_t first,
                       Dense<const T> grad, Dense<T> out, Dense<T> sums) {
  const T slope = *config.slope.data;
  T *const bias_sums = sums[0], *const slope_sums = sums[1], *const u = sums[2];
  const int64_t width = x.width;
  if (detail::is_fast_path(config)) {
    return for_column_tiles<T, 4>(width, [=, &config]<class Row>(Row bias, int64_t column, int) {
      Row bias_sum, slope_sum;
      bias.add(config.bias.data + column);
      bias_sum.add(bias_sums + column);
      slope_sum.add(slope_sums + column);
      for (int64_t row = 0; row < out.rows; ++row) {
        Row grad_x;
        for (int i = 0; i < Row::kCount; ++i) {
          const auto z = Row::load(x[first + row] + column, i) + bias.parts[i];
          const auto g = Row::load(grad[row] + column, i);
          slope_sum.parts[i] += g * (z > 0 ? 0 : z);
          grad_x.parts[i] = z > 0 ? g : slope * g;
        }
        bias_sum.add(grad_x);
        grad_x.store(out[row] + column, Row::kWidth);
      }
      bias_sum.store(bias_sums + column, Row::kWidth);
      slope_sum.store(slope_sums + column, Row::kWidth);
    });
  }
  for (int64_t row = 0; row < out.rows; ++row) {
    const T norm = detail::compute_input(config, x, first + row, u);
    const T* g = grad[row];
    T* grad_x = out[row];
    if (config.dropout > 0)
      detail::apply_dropout(config, first + row, std::exchange(g, grad_x), grad_x);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      slope_sums[i] += g[i] * (u[i] > 0 ? 0 : u[i]);
      grad_x[i] = g[i] * (u[i] > 0 ? 1 : slope);
    }
    if (config.normalize) {
      const T projection = norm > T(detail::kMinNorm) ? dot(grad_x, u, width) : 0;
      const T inverse = 1 / norm;
      for (int64_t i = 0; i < width; ++i) grad_x[i] = (grad_x[i] - projection * u[i]) * inverse;
    }
    for (int64_t i = 0; i < width; ++i) bias_sums[i] += grad_x[i];
  }
}

}  // namespace subpool
