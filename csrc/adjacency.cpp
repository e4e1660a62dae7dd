#include <optional>
#include <stdexcept>
#include <string>

#include "counting_sort.h"
#include "structure.h"

namespace subpool {
namespace {

template <class Id>
void check_range(std::span<const Id> ids, int64_t node_count) {
  Id min_id = 0, max_id = -1;
  for (const Id id : ids) {
    min_id = std::min(min_id, id);
    max_id = std::max(max_id, id);
  }
  if (min_id < 0) throw std::invalid_argument("node id " + std::to_string(min_id) + " is negative");
  if (max_id >= node_count) {
    throw std::invalid_argument("node id " + std::to_string(max_id) + " is out of range for " +
                                std::to_string(node_count) + " nodes");
  }
}

// Returns the CSR without sorting if the edges are sorted and distinct, as SciPy and PyG keep them.
template <class Id>
std::optional<Csr> convert_if_sorted(std::span<const Id> src, std::span<const Id> dst,
                                     int64_t node_count) {
  int is_unsorted = 0;
  for (size_t i = 1; i < src.size(); ++i)
    is_unsorted |= (src[i] < src[i - 1]) | ((src[i] == src[i - 1]) & (dst[i] <= dst[i - 1]));
  if (is_unsorted) return std::nullopt;
  Csr rows{Buffer<int64_t>(node_count + 1), Buffer<int32_t>(dst.size()), node_count};
  std::ranges::copy(dst, rows.indices.data());
  std::fill_n(rows.indptr.data(), node_count + 1, 0);
  for (size_t i = 0; i < src.size(); ++i) rows.indptr[src[i] + 1] = i + 1;
  for (int64_t row = 0; row < node_count; ++row)
    rows.indptr[row + 1] = std::max(rows.indptr[row], rows.indptr[row + 1]);
  return rows;
}

// In row order, the transpose of each entry must be the next unvisited entry of its column's row.
bool is_symmetric(const CsrView matrix) {
  std::vector<int64_t> next(matrix.indptr, matrix.indptr + matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (const int32_t column : matrix[row]) {
      const int64_t transposed = next[column]++;
      if (transposed == matrix.indptr[column + 1] || matrix.indices[transposed] != row)
        return false;
    }
  }
  return true;
}

}  // namespace

template <class Id>
Csr build_adjacency(const Context& context, std::span<const Id> src, std::span<const Id> dst,
                    int64_t node_count, bool symmetric, bool add_loops) {
  check_range(src, node_count);
  check_range(dst, node_count);
  // Beyond the cache size, the serial symmetry check is slower than the parallel sort.
  if (!add_loops && !(symmetric && exceeds_cache(src.size() * sizeof(int32_t)))) {
    auto rows = convert_if_sorted(src, dst, node_count);
    if (rows && (!symmetric || is_symmetric(rows->view()))) return std::move(*rows);
  }
  const int64_t edge_count = src.size();
  const Buffer<int32_t> neighbors(symmetric ? 2 * edge_count : edge_count);
  const Buffer<int64_t> starts = counting_sort(
      context, node_count, neighbors.size(), neighbors.data(),
      [&](int64_t part, int64_t part_count, auto emit, auto prefetch) {
        const int64_t last = edge_count * (part + 1) / part_count;
        for (int64_t i = edge_count * part / part_count; i < last; ++i) {
          if (node_count > kCachedKeys && i + 32 < edge_count) {
            prefetch(src[i + 32], src[i + 16]);
            if (symmetric) prefetch(dst[i + 32], dst[i + 16]);
          }
          emit(src[i], dst[i]);
          if (symmetric) emit(dst[i], src[i]);
        }
      },
      [out = neighbors.data()](int64_t position, Id node) { out[position] = node; });

  const CsrView unsorted{starts.data(), neighbors.data(), node_count, node_count};
  return collect_rows(
      context, {node_count, node_count},
      [&](int64_t row) { return unsorted.size(row) + add_loops; },
      [&] {
        return [&, set = NodeSet(node_count)](int64_t row, int32_t* out) mutable {
          if (add_loops) set.add(row);
          set.add(unsorted.begin(row), unsorted.end(row));
          return set.drain(out);
        };
      });
}

template Csr build_adjacency(const Context&, std::span<const int32_t>, std::span<const int32_t>,
                             int64_t, bool, bool);
template Csr build_adjacency(const Context&, std::span<const int64_t>, std::span<const int64_t>,
                             int64_t, bool, bool);

}  // namespace subpool
