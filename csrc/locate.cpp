#include "structure.h"

namespace subpool {

template <class Id>
void locate_entries(const Context& context, const CsrView& matrix, std::span<const Id> rows,
                    const Id* columns, int64_t* entry_indices) {
  const int64_t count = rows.size();
  for_dense_rows(context, count, 1, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      __builtin_prefetch(matrix.indptr + rows[std::min(i + 32, count - 1)]);
      __builtin_prefetch(matrix.begin(rows[std::min(i + 16, count - 1)]));
      // A branchless binary search, so that the cache misses of several searches overlap.
      const int32_t* cursor = matrix.begin(rows[i]);
      for (int64_t size = matrix.size(rows[i]); size > 1; size -= size / 2) {
        cursor += cursor[size / 2] <= columns[i] ? size / 2 : 0;
      }
      entry_indices[i] = cursor - matrix.indices;
    }
  });
}

template void locate_entries(const Context&, const CsrView&, std::span<const int32_t>,
                             const int32_t*, int64_t*);
template void locate_entries(const Context&, const CsrView&, std::span<const int64_t>,
                             const int64_t*, int64_t*);

}  // namespace subpool
