// The method of the Four Russians (Arlazarov et al., 1970): all subset sums of kBits rows of x are
// tabulated in the L1 cache, and each matrix row then reads one sum per table.
#include "arithmetic.h"
#include "structure.h"
#include "tile.h"

namespace subpool {
namespace {

// kBits columns share a table. The tables of a 64-bit word take 26 kB at one cache line per sum.
constexpr int kBits = 5, kSubsets = 1 << kBits, kTables = (64 + kBits - 1) / kBits;

template <class Sum, class T>
void fill_tables(const Strided<T> x, int64_t first, int64_t last, Sum (*tables)[kSubsets]) {
  for (int table = 0; table < kTables; ++table) {
    Sum* const sums = tables[table];
#pragma GCC unroll 8
    for (int bit = 0; bit < kBits; ++bit) {
      Sum addend;
      if (first < last) addend.add(x[first++]);
      for (int subset = 0; subset < 1 << bit; ++subset) {
        Sum sum = addend;
        sum.add(sums[subset]);
        sums[(1 << bit) + subset] = sum;
      }
    }
  }
}

template <class Sum>
void add_subsets(const Sum (*tables)[kSubsets], const uint64_t* words, int64_t rows, Sum* totals) {
  for (int64_t row = 0; row < rows; ++row) {
    const uint64_t word = words[row];
    Sum sum = tables[0][word % kSubsets];
#pragma GCC unroll 16
    for (int table = 1; table < kTables; ++table) {
      sum.add(tables[table][(word >> (table * kBits)) % kSubsets]);
    }
    sum.add(totals[row]);
    totals[row] = sum;
  }
}

}  // namespace

void build_bitmap(const Context& context, const CsrView& matrix, Dense<uint64_t> words) {
  for_sparse_rows(context, matrix, 1 << 17, [&](int64_t first, int64_t last, int) {
    std::vector<uint64_t> row_words(words.rows);
    for (int64_t row = first; row < last; ++row) {
      uint64_t word = 0;
      uint32_t previous = 0;
      for (const uint32_t column : matrix[row]) {
        word &= -uint64_t(std::exchange(previous, column / 64) == column / 64);
        row_words[column / 64] = word |= 1ULL << (column % 64);
      }
      for (int64_t i = 0; i < words.rows; ++i) words[i][row] = std::exchange(row_words[i], 0);
    }
  });
}

template <class T>
void bitmap_spmm(const Context& context, Dense<const uint64_t> words, Factors<T> factors,
                 Dense<const T> x, Dense<T> out) {
  const int64_t task_count = context.threads * ceil_div(out.rows, 4096 * context.threads);
  for_column_tiles<T, 64 / kVectorBytes>(x.width, [&]<class Sum>(Sum, int64_t column, int width) {
    const Panel<T> panel(context, x, column, width, Sum::kWidth, true, factors.columns);
    parallel_for(context, task_count, [&](int64_t task, int) {
      const int64_t first = out.rows * task / task_count,
                    rows = out.rows * (task + 1) / task_count - first;
      const auto totals = allocate_array<Sum>(rows);
      std::fill_n(totals.get(), rows, Sum{});
      alignas(64) Sum tables[kTables][kSubsets];
      for (int64_t i = 0; i < words.rows; ++i) {
        fill_tables<Sum>(panel.rows(), 64 * i, std::min(64 * (i + 1), x.rows), tables);
        add_subsets<Sum>(tables, words[i] + first, rows, totals.get());
      }
      for (int64_t row = 0; row < rows; ++row) {
        if (factors.rows) totals[row].scale(factors.rows[first + row]);
        totals[row].store(out[first + row] + column, width);
      }
    });
  });
}

template void bitmap_spmm(const Context&, Dense<const uint64_t>, Factors<float>, Dense<const float>,
                          Dense<float>);
template void bitmap_spmm(const Context&, Dense<const uint64_t>, Factors<double>,
                          Dense<const double>, Dense<double>);

}  // namespace subpool
