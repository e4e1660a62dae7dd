#include "counting_sort.h"
#include "structure.h"

namespace subpool {

Csr transpose(const Context& context, const CsrView& matrix, int64_t* permutation) {
  Buffer<int32_t> indices(matrix.entries());
  Buffer<int64_t> indptr = counting_sort(
      context, matrix.columns, matrix.entries(), indices.data(),
      [matrix](int64_t part, int64_t part_count, auto emit, auto prefetch) {
        const int64_t* const starts = matrix.indptr;
        const int64_t prefetch_end = matrix.columns > kCachedKeys ? matrix.entries() - 64 : 0;
        const int64_t last = matrix.find_part_row(part + 1, part_count);
        for (int64_t row = matrix.find_part_row(part, part_count); row < last; ++row) {
          for (int64_t entry = starts[row], end = starts[row + 1]; entry < end; ++entry) {
            if (entry < prefetch_end)
              prefetch(matrix.indices[entry + 64], matrix.indices[entry + 32]);
            emit(matrix.indices[entry], row, entry);
          }
        }
      },
      [out = indices.data(), permutation](int64_t position, int64_t row, int64_t entry) {
        out[position] = row;
        if (permutation) permutation[position] = entry;
      });
  return {std::move(indptr), std::move(indices), matrix.rows};
}

}  // namespace subpool
