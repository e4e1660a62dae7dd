#include <numeric>

#include "arithmetic.h"
#include "exponential.h"
#include "tile.h"

namespace subpool {
namespace {

constexpr int64_t kEntriesPerChunk = 1 << 11;  // per parallel task

// Runs body(edge, the neighbor's row of `x_col`) for each edge of `node`.
template <class T, class Body>
void for_node_edges(const Incidence& graph, Dense<const T> x_col, int64_t node, const Body& body) {
  const CsrView edges = graph.edges;
  const int64_t last_entry = edges.entries() - 1;
  for (int64_t entry = edges.indptr[node]; entry < edges.indptr[node + 1]; ++entry) {
    const T* ahead = x_col[graph.neighbors.data[std::min(entry + 16, last_entry)]];
    for (int64_t i = 0; i < x_col.width; i += 64 / sizeof(T)) __builtin_prefetch(ahead + i);
    body(edges.indices[entry], x_col[graph.neighbors.data[entry]]);
  }
}

// sums[node] = the sum over its edges of term(values[edge][head], x_col[neighbor], x_row[node]).
template <class T, class Term>
void sum_edges(const Context& context, const Incidence& graph, Dense<const T> x_row,
               Dense<const T> x_col, Dense<const T> values, Dense<T> sums, const Term term) {
  const int64_t heads = values.width, dim = sums.width / heads;
  for_sparse_rows(context, graph.edges, kEntriesPerChunk, [&](int64_t first, int64_t last, int) {
    for (int64_t node = first; node < last; ++node) {
      T* const out = sums[node];
      std::fill_n(out, sums.width, 0);
      const T* const x_node = x_row ? x_row[node] : out;
      for_node_edges(graph, x_col, node, [=](int64_t edge, const T* row) {
        for (int64_t head = 0; head < heads; ++head) {
          const T value = values[edge][head];
#pragma omp simd
          for (int64_t i = head * dim; i < (head + 1) * dim; ++i)
            out[i] += term(value, row[i], x_node[i]);
        }
      });
    }
  });
}

}  // namespace

template <class T>
void EdgeHeads<T>::gatv2_scores(const Context& context, Incidence graph, Dense<const T> x_row,
                                Dense<const T> x_col, T slope, Dense<const T> heads,
                                Dense<T> scores) {
  for_sparse_rows(context, graph.edges, kEntriesPerChunk, [&](int64_t first, int64_t last, int) {
    const auto scratch = allocate_array<T>(x_col.width);
    T* const activated = scratch.get();
    for (int64_t node = first; node < last; ++node) {
      for_node_edges(graph, x_col, node, [=, x_node = x_row[node]](int64_t edge, const T* row) {
#pragma omp simd
        for (int64_t i = 0; i < x_col.width; ++i) {
          const T z = x_node[i] + row[i];
          activated[i] = z > 0 ? z : slope * z;
        }
        for (int64_t head = 0; head < heads.rows; ++head) {
          scores[edge][head] = dot(activated + head * heads.width, heads[head], heads.width);
        }
      });
    }
  });
}

template <class T>
void EdgeHeads<T>::gatv2_scores_backward(const Context& context, Incidence graph,
                                         Dense<const T> x_row, Dense<const T> x_col, T slope,
                                         Dense<const T> grad, Dense<T> sums) {
  sum_edges(context, graph, x_row, x_col, grad, sums,
            [slope](T value, T a, T b) { return value * (a + b > 0 ? 1 : slope); });
}

template <class T>
void EdgeHeads<T>::spmm(const Context& context, Incidence graph, Dense<const T> x_col,
                        Dense<const T> weights, Dense<T> sums) {
  sum_edges(context, graph, {}, x_col, weights, sums, [](T weight, T x, T) { return weight * x; });
}

template <class T>
void EdgeHeads<T>::sddmm(const Context& context, Incidence graph, Dense<const T> x_row,
                         Dense<const T> x_col, Dense<T> out) {
  const int64_t dim = x_col.width / out.width;
  for_sparse_rows(context, graph.edges, kEntriesPerChunk, [&](int64_t first, int64_t last, int) {
    for (int64_t node = first; node < last; ++node) {
      for_node_edges(graph, x_col, node, [&](int64_t edge, const T* row) {
        for (int64_t head = 0; head < out.width; ++head) {
          out[edge][head] = dot(x_row[node] + head * dim, row + head * dim, dim);
        }
      });
    }
  });
}

template <class T>
void EdgeHeads<T>::softmax(const Context& context, CsrView edges, Dense<const T> scores,
                           Dense<T> out) {
  for_sparse_rows(context, edges, kEntriesPerChunk, [&](int64_t first, int64_t last, int) {
    const int32_t* const ids = edges.begin(first);
    const int64_t base = edges.indptr[first], count = edges.indptr[last] - base;
    const auto scratch = allocate_array<T>(count);
    T* const values = scratch.get();
    const auto for_nodes = [&](auto body) {
      for (int64_t node = first; node < last; ++node)
        body(edges.indptr[node] - base, edges.indptr[node + 1] - base);
    };
    for (int64_t head = 0; head < out.width; ++head) {
      for (int64_t i = 0; i < count; ++i) values[i] = scores[ids[i]][head];
      for_nodes([&](int64_t begin, int64_t end) {
        T maximum = -INFINITY;
        for (int64_t i = begin; i < end; ++i) maximum = std::max(maximum, values[i]);
        for (int64_t i = begin; i < end; ++i) values[i] -= maximum;
      });
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) values[i] = exp_nonpositive(values[i]);
      for_nodes([&](int64_t begin, int64_t end) {
        const T inverse = 1 / std::accumulate(values + begin, values + end, T(0));
        for (int64_t i = begin; i < end; ++i) out[ids[i]][head] = values[i] * inverse;
      });
    }
  });
}

template <class T>
void EdgeHeads<T>::softmax_backward(const Context& context, CsrView edges, Dense<const T> attention,
                                    Dense<const T> grad, Dense<T> out) {
  for_sparse_rows(context, edges, kEntriesPerChunk, [&](int64_t first, int64_t last, int) {
    for (int64_t node = first; node < last; ++node) {
      const std::span ids = edges[node];
      for (int64_t head = 0; head < out.width; ++head) {
        T mean = 0;
        for (const int32_t edge : ids) mean += attention[edge][head] * grad[edge][head];
        for (const int32_t edge : ids)
          out[edge][head] = attention[edge][head] * (grad[edge][head] - mean);
      }
    }
  });
}

template struct EdgeHeads<float>;
template struct EdgeHeads<double>;

}  // namespace subpool
