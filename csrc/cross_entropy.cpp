#include <numeric>
#include <vector>

#include "arithmetic.h"
#include "exponential.h"

namespace subpool {
namespace {

constexpr int kBlockRows = 32;  // the samples that are transposed and processed together

// Vectorizes over rows on a transposed copy, because a few classes would not fill a SIMD vector.
template <class T>
T compute_loss(Dense<const T> logits, const T* bias, const int64_t* labels, const T* weights,
               Dense<T> transposed, Dense<T> grad, Dense<T> bias_sums) {
  const int64_t rows = logits.rows, class_count = logits.width;
  T maxima[kBlockRows], totals[kBlockRows] = {}, factors[kBlockRows] = {}, loss = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < class_count; ++c) transposed[c][row] = logits[row][c];
  }
  std::fill_n(maxima, kBlockRows, -INFINITY);
  for (int64_t c = 0; c < class_count; ++c) {
    T *const values = transposed[c], class_bias = bias ? bias[c] : 0;
#pragma omp simd
    for (int i = 0; i < kBlockRows; ++i) {
      values[i] = i < rows ? values[i] + class_bias : 0;
      maxima[i] = values[i] > maxima[i] ? values[i] : maxima[i];
    }
  }
  for (int64_t row = 0; row < rows; ++row)
    loss += weights[row] * (maxima[row] - transposed[labels[row]][row]);
  for (int64_t c = 0; c < class_count; ++c) {
    T* const values = transposed[c];
#pragma omp simd
    for (int i = 0; i < kBlockRows; ++i)
      totals[i] += values[i] = exp_nonpositive(values[i] - maxima[i]);
  }
#pragma omp simd reduction(+ : loss)
  for (int64_t row = 0; row < rows; ++row) {
    loss += weights[row] * log_at_least_one(totals[row]);
    factors[row] = weights[row] / totals[row];
  }
  for (int64_t c = 0; c < class_count; ++c) {
    T *const values = transposed[c], *const sums = bias_sums[c];
#pragma omp simd
    for (int64_t i = 0; i < rows; ++i) {
      sums[i] += values[i] = values[i] * factors[i] - (labels[i] == c ? weights[i] : 0);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < class_count; ++c) grad[row][c] = transposed[c][row];
  }
  return loss;
}

}  // namespace

template <class T>
double cross_entropy(const Context& context, Dense<const T> logits, Dense<const T> bias,
                     Dense<const int64_t> labels, Dense<const T> weights, Dense<T> grad,
                     Dense<T> grad_bias) {
  const int64_t class_count = logits.width, blocks = ceil_div(logits.rows, kBlockRows);
  const int64_t tasks = std::min(blocks, std::clamp<int64_t>(logits.size() / 4096, 1, 256));
  std::vector<double> losses(tasks), bias_sums(tasks * class_count);
  parallel_for(context, tasks, [&](int64_t task, int) {
    const auto scratch = allocate_array<T>(2 * class_count * kBlockRows);
    std::fill_n(scratch.get(), 2 * class_count * kBlockRows, 0);
    const Dense<T> transposed{scratch.get(), class_count, kBlockRows};
    const Dense<T> sums = transposed.block(class_count, class_count);
    double loss = 0;
    for (int64_t block = blocks * task / tasks; block < blocks * (task + 1) / tasks; ++block) {
      const int64_t first = block * kBlockRows;
      const int64_t rows = std::min<int64_t>(kBlockRows, logits.rows - first);
      loss += compute_loss(logits.block(first, rows), bias.data, labels[first], weights[first],
                           transposed, grad.block(first, rows), sums);
    }
    losses[task] = loss;
    for (int64_t c = 0; c < class_count; ++c)
      bias_sums[c * tasks + task] = std::accumulate(sums[c], sums[c + 1], 0.0);
  });
  for (int64_t c = 0; c < grad_bias.rows; ++c) {
    const double* sums = bias_sums.data() + c * tasks;
    grad_bias.data[c] = std::accumulate(sums, sums + tasks, 0.0);
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

template double cross_entropy(const Context&, Dense<const float>, Dense<const float>,
                              Dense<const int64_t>, Dense<const float>, Dense<float>, Dense<float>);
template double cross_entropy(const Context&, Dense<const double>, Dense<const double>,
                              Dense<const int64_t>, Dense<const double>, Dense<double>,
                              Dense<double>);

}  // namespace subpool
