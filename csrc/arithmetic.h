// Kernels on embeddings, for T = float and double. Results do not depend on the thread count.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "parallel.h"

namespace subpool {

// Entry (i, j) has the value entries[entry] * rows[i] * columns[j]. A null factor is 1.
template <class T>
struct Factors {
  const T* entries;
  const T* rows;
  const T* columns;
};

// out = matrix @ x
template <class T>
void spmm(const Context&, const CsrView& matrix, Factors<T> factors, Dense<const T> x,
          Dense<T> out);

// SpMM for a matrix from `build_bitmap`; `factors.entries` is unused. The time is independent of
// the entry count.
template <class T>
void bitmap_spmm(const Context&, Dense<const uint64_t> words, Factors<T> factors, Dense<const T> x,
                 Dense<T> out);

// SpMM for a matrix from `build_slices`; `factors.entries` is unused.
template <class T>
void sliced_spmm(const Context&, const CsrView& slices, Factors<T> factors, Dense<const T> x,
                 Dense<T> out);

template <class T>
struct SegmentMax {
  // out[i][c] is the maximum of x[j][c] over the entries (i, j), and `argmax` the first such j.
  static void forward(const Context&, const CsrView& matrix, Dense<const T> x, Dense<T> out,
                      Dense<int32_t> argmax);
  static void sliced(const Context&, const CsrView& matrix, const CsrView& slices, Dense<const T> x,
                     Dense<T> out, Dense<int32_t> argmax);
  static void backward(const Context&, Dense<const int32_t> argmax, Dense<const T> grad,
                       Dense<T> grad_x);
};

// GAT: per head, out[i] = sum_j softmax_j(leaky_relu(dst_scores[i] + src_scores[j])) * x[j].
// Nothing is stored per entry.
template <class T>
struct Attention {
  struct Inputs {
    Dense<const T> x, dst_scores, src_scores;  // the scores have one column per head
    T slope;
  };

  // `jacobian`, the derivative of `out` by `dst_scores`, may be null if no backward pass follows.
  // Each softmax's denominator is `sums * exp(maxima)`; `log_sums` is its logarithm.
  static void forward(const Context&, const CsrView& matrix, Inputs inputs, Dense<T> out,
                      Dense<T> jacobian, Dense<T> maxima, Dense<T> sums);
  static void backward(const Context&, const CsrView& transposed, Inputs inputs, Dense<const T> out,
                       Dense<const T> jacobian, Dense<const T> log_sums, Dense<const T> grad,
                       Dense<T> grad_x, Dense<T> grad_dst, Dense<T> grad_src);
};

// Multi-head kernels on edge values of shape (edge count, head count). Node features have shape
// (node count, head count * head width). `x_row` is indexed by an edge's row in `graph`, and
// `x_col` by its column.
template <class T>
struct EdgeHeads {
  // GATv2: heads[head] . leaky_relu(x_row[row] + x_col[column]).
  static void gatv2_scores(const Context&, Incidence graph, Dense<const T> x_row,
                           Dense<const T> x_col, T slope, Dense<const T> heads, Dense<T> scores);
  // For each row, the sum over its edges of `grad` times the derivative of leaky_relu.
  static void gatv2_scores_backward(const Context&, Incidence graph, Dense<const T> x_row,
                                    Dense<const T> x_col, T slope, Dense<const T> grad,
                                    Dense<T> sums);
  // For each row, the sum over its edges of `weights` times `x_col`.
  static void spmm(const Context&, Incidence graph, Dense<const T> x_col, Dense<const T> weights,
                   Dense<T> sums);
  // For each edge and head, x_row[row] . x_col[column].
  static void sddmm(const Context&, Incidence graph, Dense<const T> x_row, Dense<const T> x_col,
                    Dense<T> out);
  // The softmax over the edges of each row.
  static void softmax(const Context&, CsrView edges, Dense<const T> scores, Dense<T> out);
  static void softmax_backward(const Context&, CsrView edges, Dense<const T> attention,
                               Dense<const T> grad, Dense<T> out);
};

// Sets each byte of `mask` with `probability`, from a Mersenne Twister that has consumed
// `used_count` words of its `state`. Advances the state, and returns the new `used_count`.
int64_t draw_mask(uint64_t* state, int64_t used_count, double probability, std::span<uint8_t> mask);

// out = x * scale * mask
template <class T>
void apply_mask(const Context&, Dense<const uint8_t> mask, T scale, Dense<const T> x, Dense<T> out);

// Returns the sum over rows of sample_weights[row] * cross_entropy(logits[row] + bias), and writes
// its gradients. `grad` may alias `logits`, and `bias` may be null.
template <class T>
double cross_entropy(const Context&, Dense<const T> logits, Dense<const T> bias,
                     Dense<const int64_t> labels, Dense<const T> sample_weights, Dense<T> grad,
                     Dense<T> grad_bias);

// dropout(PReLU(x + addend + bias)), with rows L2-normalized before the PReLU if `normalize`. Both
// passes draw the same mask from `seed`.
template <class T>
struct Activation {
  Dense<const T> bias, slope, addend;
  bool normalize;
  double dropout;
  Dense<const int64_t> seed;
};

// activation(x) @ weight. The activation, the weight and each gradient are optional.
template <class T>
struct Layer {
  Dense<T> x;
  Dense<T> grad_bias, grad_slope;
  Dense<const T> weight;
  Dense<T> grad_weight;
  bool is_transposed;  // the weight and its gradient
  std::optional<Activation<T>> activation;
};

// A fused chain in which each layer writes the next one's x. It runs one block of rows at a time.
template <class T>
struct Layers {
  static void forward(const Context&, const std::vector<Layer<T>>& layers, Dense<T> out);
  // `grad_x` may alias the first layer's x, or be null.
  static void backward(const Context&, const std::vector<Layer<T>>& layers, Dense<const T> grad,
                       Dense<T> grad_x);
};

// The AdamW state of one parameter (Loshchilov and Hutter, 2019). `penalty` is an L2 coefficient.
template <class T>
struct AdamWState {
  Dense<T> values, exp_avg, exp_avg_sq;
  Dense<float> steps;
  T penalty;
  Dense<const T> gradient;
};

struct AdamWConfig {
  double lr, weight_decay, beta1, beta2, eps;
};

template <class T>
void adamw(const Context&, const std::vector<AdamWState<T>>& parameters, AdamWConfig config);

}  // namespace subpool
