// With a = softmax(leaky_relu(z)) and s = leaky_relu'(z), each pass is two weighted sums per row,
// by a (`attention`) and by a * s (`derivative`). Neither needs a dot product or memory per entry.
#include <vector>

#include "arithmetic.h"
#include "exponential.h"
#include "tile.h"

namespace subpool {
namespace {

constexpr int64_t kEntriesPerChunk = 1 << 10;  // per parallel task; also sizes `Coefficients`

// A SIMD vector with one lane for each of a group of G heads. One-lane vectors compile badly.
template <class T, int G>
struct HeadVector {
  typedef T Type __attribute__((vector_size(G * sizeof(T))));
};
template <class T>
struct HeadVector<T, 1> {
  using Type = T;
};

template <class T, int G>
struct PerHead {
  using Values = typename HeadVector<T, G>::Type;

  static T get_lane(Values values, int head) {
    if constexpr (G == 1) {
      return values;
    } else {
      return values[head];
    }
  }

  static Values load(const T* values) {
    Values loaded;
    std::memcpy(&loaded, values, sizeof loaded);
    return loaded;
  }
  static void store(Values values, T* out) { std::memcpy(out, &values, sizeof values); }
};

// a and a * s for one group of heads and the entries of one chunk of rows.
template <class T, int G>
class alignas(64) Coefficients {
 public:
  void reset(const CsrView& matrix, int64_t first, int64_t last) {
    base_ = matrix.indptr[first];
    count_ = (matrix.indptr[last] - base_) * G;
    if (2 * count_ > values_.size()) values_ = Buffer<T>(2 * count_);
  }

  // Before `exponentiate`, these hold z and the offset to subtract from leaky_relu(z).
  T* attention(int64_t entry) const { return values_.data() + (entry - base_) * G; }
  T* derivative(int64_t entry) const { return attention(entry) + count_; }

  void exponentiate(T slope) {
    T *a = attention(base_), *b = derivative(base_);
#pragma omp simd
    for (int64_t i = 0; i < count_; ++i) {
      const T s = a[i] > 0 ? 1 : slope;
      a[i] = exp_nonpositive(s * a[i] - b[i]);
      b[i] = s * a[i];
    }
  }

 private:
  Buffer<T> values_;
  int64_t base_ = 0, count_ = 0;
};

template <class Sum, class Values, int G>
struct RowSums {
  Sum attention[G], derivative[G];
  Values attention_sum = {}, derivative_sum = {};
};

// The columns of x, split by head and then into tiles.
template <class T, int G>
class HeadPanels {
 public:
  HeadPanels(const Context& context, Dense<const T> x, int64_t heads)
      : dim_(x.width / heads),
        heads_(heads),
        prefetch_(exceeds_cache(x.rows * x.width * sizeof(T))) {
    for_column_tiles<T, 4 / G>(dim_, [&]<class Sum>(Sum, int64_t offset, int width) {
      for (int64_t head = 0; head < heads; ++head) {
        panels_.emplace_back(context, x, head * dim_ + offset, width, Sum::kWidth);
      }
    });
  }

  // Calls finish(row, offset within the heads, width, sums). `derivative_sum` weights each entry
  // by `factor(entry)`.
  template <class Factor, class Finish>
  void aggregate(const CsrView matrix, int64_t first, int64_t last, int64_t head,
                 const Coefficients<T, G>& weights, const Factor& factor,
                 const Finish& finish) const {
    using Heads = PerHead<T, G>;
    const int64_t max_entry = matrix.entries() - 1;
    const Panel<T>* panels = &panels_[head];
    for_column_tiles<T, 4 / G>(dim_, [&]<class Sum>(Sum, int64_t offset, int width) {
      Strided<T> x[G];
      for (int g = 0; g < G; ++g) x[g] = panels[g].rows();
      panels += heads_;
      for (int64_t row = first; row < last; ++row) {
        RowSums<Sum, typename Heads::Values, G> sums;
        for (int64_t entry = matrix.indptr[row]; entry < matrix.indptr[row + 1]; ++entry) {
          if (prefetch_) {
            const int32_t ahead =
                matrix.indices[std::min(entry + kPrefetchDistance / 2, max_entry)];
            for (int g = 0; g < G; ++g) Sum::prefetch(x[g][ahead]);
          }
          const T *attention = weights.attention(entry), *derivative = weights.derivative(entry);
#pragma GCC unroll 4
          for (int g = 0; g < G; ++g) {
            sums.attention[g].add(x[g][matrix.indices[entry]], attention[g]);
            sums.derivative[g].add(x[g][matrix.indices[entry]], derivative[g]);
          }
          sums.attention_sum += Heads::load(attention);
          sums.derivative_sum += Heads::load(derivative) * factor(entry);
        }
        finish(row, offset, width, sums);
      }
    });
  }

 private:
  int64_t dim_, heads_;
  bool prefetch_;
  std::vector<Panel<T>> panels_;
};

// Runs body(first row, last row, first head, weights) for each chunk and each group of heads.
template <class T, int G, class Body>
void for_chunks_and_heads(const Context& context, const CsrView& matrix, int64_t heads,
                          const Body& body) {
  std::vector<Coefficients<T, G>> scratch(context.threads);
  for_sparse_rows(context, matrix, kEntriesPerChunk, [&](int64_t first, int64_t last, int thread) {
    scratch[thread].reset(matrix, first, last);
    for (int64_t head = 0; head < heads; head += G) body(first, last, head, scratch[thread]);
  });
}

template <class T, int G>
void forward_by_groups(const Context& context, const CsrView matrix,
                       const typename Attention<T>::Inputs in, Dense<T> out, Dense<T> jacobian,
                       Dense<T> maxima, Dense<T> denominators) {
  using Heads = PerHead<T, G>;
  const int64_t heads = maxima.width, dim = out.width / heads;
  const HeadPanels<T, G> panels(context, in.x, heads);
  for_chunks_and_heads<T, G>(
      context, matrix, heads, [&](int64_t first, int64_t last, int64_t head, auto& weights) {
        for (int64_t row = first; row < last; ++row) {
          const int64_t begin = matrix.indptr[row], end = matrix.indptr[row + 1];
          const auto dst_score = Heads::load(in.dst_scores[row] + head);
          auto maximum = typename Heads::Values{} - T(INFINITY);
          for (int64_t entry = begin; entry < end; ++entry) {
            const auto z = dst_score + Heads::load(in.src_scores[matrix.indices[entry]] + head);
            Heads::store(z, weights.attention(entry));
            maximum = z > maximum ? z : maximum;
          }
          maximum = maximum > 0 ? maximum : in.slope * maximum;
          Heads::store(maximum, maxima[row] + head);
          for (int64_t entry = begin; entry < end; ++entry)
            Heads::store(maximum, weights.derivative(entry));
        }
        weights.exponentiate(in.slope);
        panels.aggregate(
            matrix, first, last, head, weights, [](int64_t) { return T(1); },
            [&](int64_t row, int64_t offset, int width, auto& sums) {
              Heads::store(sums.attention_sum, denominators[row] + head);
              // The maximum entry contributes 1, so only an empty row sums to 0.
              const auto inverse = 1 / (sums.attention_sum + T(matrix.size(row) == 0));
#pragma GCC unroll 4
              for (int g = 0; g < G; ++g) {
                const int64_t column = (head + g) * dim + offset;
                sums.attention[g].scale(Heads::get_lane(inverse, g));
                sums.attention[g].store(out[row] + column, width);
                if (!jacobian) continue;
                sums.derivative[g].add(sums.attention[g], -Heads::get_lane(sums.derivative_sum, g));
                sums.derivative[g].scale(Heads::get_lane(inverse, g));
                sums.derivative[g].store(jacobian[row] + column, width);
              }
            });
      });
}

// `dst_terms` has a row per destination: its scores, log sums, and dot(grad, out) for each head.
template <class T, int G>
void backward_by_groups(const Context& context, const CsrView transposed,
                        const typename Attention<T>::Inputs in, Dense<const T> dst_terms,
                        Dense<const T> grad, Dense<T> grad_x, Dense<T> grad_src) {
  using Heads = PerHead<T, G>;
  const int64_t heads = grad_src.width, dim = grad.width / heads;
  const HeadPanels<T, G> panels(context, grad, heads);
  for_chunks_and_heads<T, G>(
      context, transposed, heads, [&](int64_t first, int64_t last, int64_t head, auto& weights) {
        const auto load_dst_term = [&](int64_t entry, int field) {
          return Heads::load(dst_terms[transposed.indices[entry]] + field * heads + head);
        };
        for (int64_t row = first; row < last; ++row) {
          const auto src_score = Heads::load(in.src_scores[row] + head);
          for (int64_t entry = transposed.indptr[row]; entry < transposed.indptr[row + 1];
               ++entry) {
            Heads::store(src_score + load_dst_term(entry, 0), weights.attention(entry));
            Heads::store(load_dst_term(entry, 1), weights.derivative(entry));
          }
        }
        weights.exponentiate(in.slope);
        panels.aggregate(
            transposed, first, last, head, weights,
            [&](int64_t entry) { return load_dst_term(entry, 2); },
            [&](int64_t row, int64_t offset, int width, auto& sums) {
#pragma GCC unroll 4
              for (int g = 0; g < G; ++g) {
                const int64_t column = (head + g) * dim + offset;
                sums.attention[g].store(grad_x[row] + column, width);
                T& total = grad_src[row][head + g];
                total = (offset ? total : -Heads::get_lane(sums.derivative_sum, g)) +
                        sums.derivative[g].dot(in.x[row] + column, width);
              }
            });
      });
}

}  // namespace

template <class T>
void Attention<T>::forward(const Context& context, const CsrView& matrix, Inputs in, Dense<T> out,
                           Dense<T> jacobian, Dense<T> maxima, Dense<T> denominators) {
  const auto run = maxima.width % 4 ? forward_by_groups<T, 1> : forward_by_groups<T, 4>;
  run(context, matrix, in, out, jacobian, maxima, denominators);
}

template <class T>
void Attention<T>::backward(const Context& context, const CsrView& transposed, Inputs in,
                            Dense<const T> out, Dense<const T> jacobian, Dense<const T> log_sums,
                            Dense<const T> grad, Dense<T> grad_x, Dense<T> grad_dst,
                            Dense<T> grad_src) {
  const int64_t heads = log_sums.width, dim = out.width / heads;
  // Interleaved, because each entry gathers all three.
  const auto storage = allocate_array<T>(out.rows * 3 * heads);
  const Dense<T> dst_terms{storage.get(), out.rows, 3 * heads};
  for_dense_rows(context, out.rows, out.width, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      for (int64_t head = 0; head < heads; ++head) {
        const T* g = grad[row] + head * dim;
        dst_terms[row][head] = in.dst_scores[row][head];
        dst_terms[row][heads + head] = log_sums[row][head];
        dst_terms[row][2 * heads + head] = dot(g, out[row] + head * dim, dim);
        grad_dst[row][head] = dot(g, jacobian[row] + head * dim, dim);
      }
    }
  });
  const auto run = heads % 4 ? backward_by_groups<T, 1> : backward_by_groups<T, 4>;
  run(context, transposed, in, dst_terms, grad, grad_x, grad_src);
}

template struct Attention<float>;
template struct Attention<double>;

}  // namespace subpool
