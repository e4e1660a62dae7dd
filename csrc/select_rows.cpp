#include "structure.h"

namespace subpool {

Csr select_rows(const Context& context, const CsrView& matrix, std::span<const int64_t> rows) {
  return collect_rows(
      context, {std::ssize(rows), matrix.columns}, [&](int64_t i) { return matrix.size(rows[i]); },
      [&] {
        return [&](int64_t i, int32_t* out) {
          return std::copy(matrix.begin(rows[i]), matrix.end(rows[i]), out);
        };
      });
}

}  // namespace subpool
