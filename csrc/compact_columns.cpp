#include "structure.h"

namespace subpool {

int64_t compact_columns(const Context& context, const CsrView& matrix, int32_t* indices,
                        int64_t* column_ids) {
  // A bitmap with prefix counts fits in the cache, unlike one integer per column.
  const int64_t entries = matrix.entries();
  std::vector<uint64_t> words(ceil_div(matrix.columns, 64));
  for (int64_t entry = 0; entry < entries; ++entry) {
    const uint32_t column = matrix.indices[entry];
    words[column / 64] |= 1ULL << (column % 64);
  }
  std::vector<int32_t> prefix_counts(words.size());
  int64_t count = 0;
  for (size_t word = 0; word < words.size(); ++word) {
    prefix_counts[word] = count;
    for (uint64_t bits = words[word]; bits; bits &= bits - 1) {
      column_ids[count++] = word * 64 + std::countr_zero(bits);
    }
  }
  for_dense_rows(context, entries, 1, [&](int64_t first, int64_t last) {
    for (int64_t entry = first; entry < last; ++entry) {
      const uint32_t column = matrix.indices[entry];
      const uint64_t lower = words[column / 64] & ((1ULL << (column % 64)) - 1);
      indices[entry] = prefix_counts[column / 64] + std::popcount(lower);
    }
  });
  return count;
}

}  // namespace subpool
