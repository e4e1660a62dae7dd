#include "structure.h"

namespace subpool {
namespace {

// Writes `sample_size` distinct indices below `size` in ascending order, by Floyd's algorithm.
int32_t* sample_indices(int64_t size, int64_t sample_size, RandomStream random, NodeSet& set,
                        int32_t* out) {
  if (size <= 64) {
    uint64_t sampled_bits = 0;
    for (int64_t last = size - sample_size; last < size; ++last) {
      const uint64_t drawn = 1ULL << RandomStream::to_range(random.next(), last + 1);
      sampled_bits |= sampled_bits & drawn ? 1ULL << last : drawn;
    }
    return append_bits(sampled_bits, 0, out);
  }
  for (int64_t last = size - sample_size; last < size; ++last) {
    const int64_t drawn = RandomStream::to_range(random.next(), last + 1);
    set.add(set.contains(drawn) ? last : drawn);
  }
  return set.drain(out);
}

}  // namespace

Csr sample_rows(const Context& context, const CsrView& matrix, std::span<const int64_t> rows,
                int64_t sample_size, uint64_t seed, double* weights) {
  const int64_t row_count = rows.size();
  Csr sampled = collect_rows(
      context, {row_count, matrix.columns},
      [&](int64_t i) { return std::min(matrix.size(rows[i]), sample_size + 1); },
      [&] {
        return [&, set = NodeSet(matrix.columns)](int64_t i, int32_t* out) mutable {
          __builtin_prefetch(matrix.indptr + rows[std::min(i + 16, row_count - 1)]);
          __builtin_prefetch(matrix.begin(rows[std::min(i + 8, row_count - 1)]));
          const int64_t center = rows[i], size = matrix.size(center);
          const int32_t* const columns = matrix.begin(center);
          if (size <= sample_size) return std::copy_n(columns, size, out);
          int32_t* const end = sample_indices(size, sample_size, RandomStream(seed, i), set, out);
          int32_t* diagonal = out;
          for (int32_t* it = out; it != end; ++it) diagonal += (*it = columns[*it]) < center;
          if (diagonal != end && *diagonal == center) return end;
          std::copy_backward(diagonal, end, end + 1);
          *diagonal = center;
          return end + 1;
        };
      });
  const CsrView view = sampled.view();
  for_sparse_rows(context, view, 1 << 15, [&](int64_t first, int64_t last, int) {
    for (int64_t i = first; i < last; ++i) {
      const double scale = std::max(1.0, double(matrix.size(rows[i])) / sample_size);
      for (int64_t entry = view.indptr[i]; entry < view.indptr[i + 1]; ++entry) {
        weights[entry] = view.indices[entry] == rows[i] ? 1 : scale;
      }
    }
  });
  return sampled;
}

}  // namespace subpool
