#include "counting_sort.h"
#include "structure.h"

namespace subpool {
namespace {

// Computed arithmetically, because the compiler turns a comparison into a branch.
uint64_t is_at_most(int64_t a, int64_t b) { return uint64_t(a - b - 1) >> 63; }

// Writes the union of two sorted lists: branchless, and from both ends to halve the latency.
int32_t* merge_lists(const int32_t* a, const int32_t* a_end, const int32_t* b, const int32_t* b_end,
                     int32_t* out) {
  int32_t* const end = out + (a_end - a) + (b_end - b);
  int32_t* back = end;
  // This many steps cannot exhaust either list, so the loop needs no bounds check.
  while (const int64_t steps = std::min(a_end - a, b_end - b) / 2) {
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t low_a = *a, low_b = *b, high_a = a_end[-1], high_b = b_end[-1];
      *out++ = std::min(low_a, low_b);
      *--back = std::max(high_a, high_b);
      a += is_at_most(low_a, low_b);
      b += is_at_most(low_b, low_a);
      a_end -= is_at_most(high_b, high_a);
      b_end -= is_at_most(high_a, high_b);
    }
  }
  out = std::set_union(a, a_end, b, b_end, out);
  std::memmove(out, back, (end - back) * sizeof *back);
  return out + (end - back);
}

// The target entry count of a group, which must fit in the cache while it is sorted.
constexpr int64_t kGroupEntries = 1 << 17;

// A two-pass radix transpose, whose scattered writes fit in the cache. The first pass sorts entries
// by column group, packing the row and the column within the group into one word. It leaves a gap
// after each group for that group's rows of the matrix.
class GroupedTranspose {
 public:
  GroupedTranspose(const Context& context, const CsrView& matrix, int32_t* out)
      : matrix_(matrix), bits_(compute_group_bits(matrix)), out_(out) {
    const int bits = bits_;
    std::vector<int32_t*> group_outputs(ceil_div(matrix.rows, 1 << bits));
    for (size_t group = 0; group < group_outputs.size(); ++group)
      group_outputs[group] = out + matrix.indptr[first_row(group)];
    starts_ = counting_sort(
        context, group_outputs.size(), matrix.entries(), out,
        [matrix, bits](int64_t part, int64_t part_count, auto emit, auto) {
          const int64_t last = matrix.find_part_row(part + 1, part_count);
          for (int64_t row = matrix.find_part_row(part, part_count); row < last; ++row) {
            for (const uint32_t column : matrix[row])
              emit(column >> bits, column >> bits, row << bits | column % (1u << bits));
          }
        },
        [outs = group_outputs.data()](int64_t position, int64_t group, uint32_t word) {
          __builtin_prefetch(outs[group] + position + 16, 1);
          outs[group][position] = word;
        });
  }

  int64_t group_count() const { return starts_.size() - 1; }
  int64_t first_row(int64_t group) const { return std::min(group << bits_, matrix_.rows); }
  int64_t entries(int64_t group) const { return starts_[group + 1] - starts_[group]; }

  // Writes a group's rows of the transpose, and returns where each starts.
  Buffer<int64_t> sort_group(int64_t group, int32_t* rows) const {
    const std::span words(out_ + matrix_.indptr[first_row(group)] + starts_[group], entries(group));
    return counting_sort(
        kSingleThread, 1 << bits_, words.size(), rows,
        [words, bits = bits_](int64_t, int64_t, auto emit, auto) {
          for (const uint32_t word : words) emit(word % (1u << bits), word >> bits);
        },
        [rows](int64_t position, int32_t row) { rows[position] = row; });
  }

 private:
  static int compute_group_bits(const CsrView& matrix) {
    const uint64_t rows =
        1 + kGroupEntries * matrix.rows / (matrix.entries() + 4 * matrix.rows + 1);
    return std::min<int>(std::bit_width(rows) - 1, 32 - std::bit_width(uint64_t(matrix.rows)));
  }

  CsrView matrix_;
  int bits_;
  int32_t* out_;
  Buffer<int64_t> starts_;
};

int32_t* write_union(std::span<const int32_t> a, std::span<const int32_t> b, int64_t node_count,
                     NodeSet& set, int32_t* out) {
  const int32_t *a_end = a.data() + a.size(), *b_end = b.data() + b.size();
  // A NodeSet is faster from about two nodes per word. It also writes at most `node_count` entries,
  // which is all the space that `collect_rows` guarantees a row.
  if (int64_t(a.size() + b.size()) < node_count / 32)
    return merge_lists(a.data(), a_end, b.data(), b_end, out);
  set.add(a.data(), a_end);
  set.add(b.data(), b_end);
  return set.drain(out);
}

Csr symmetrize_small(const Context& context, const CsrView& matrix, int64_t max_entries) {
  const Csr transposed = transpose(context, matrix);
  const CsrView view = transposed.view();
  return collect_rows(
      context, {matrix.rows, matrix.rows, max_entries},
      [&](int64_t row) { return matrix.size(row) + view.size(row); },
      [&] {
        return [&, set = NodeSet(matrix.rows)](int64_t row, int32_t* out) mutable {
          return write_union(matrix[row], view[row], matrix.rows, set, out);
        };
      });
}

// The result overwrites the grouped transpose in place: a group's rows are written after all
// earlier groups have been read, and end within that group's own space.
Csr symmetrize_large(const Context& context, const CsrView& matrix, int64_t max_entries) {
  Csr result{Buffer<int64_t>(matrix.rows + 1), Buffer<int32_t>(2 * matrix.entries()), matrix.rows};
  const GroupedTranspose grouped(context, matrix, result.indices.data());
  ChunkMerger merger(grouped.group_count(), result, max_entries);
  std::vector<std::unique_ptr<NodeSet>> sets(context.threads);
  parallel_for(
      context, grouped.group_count(),
      [&](int64_t group, int thread) {
        if (!sets[thread]) sets[thread] = std::make_unique<NodeSet>(matrix.rows);
        const int64_t first = grouped.first_row(group), last = grouped.first_row(group + 1);
        const auto indices = allocate_array<int32_t>(grouped.entries(group));
        const Buffer<int64_t> starts = grouped.sort_group(group, indices.get());
        const int64_t matrix_entries = matrix.indptr[last] - matrix.indptr[first];
        const int64_t max_size = matrix_entries + grouped.entries(group) + kWritePadding;
        const CsrView group_rows{starts.data(), indices.get(), last - first, matrix.rows};
        merger.write_chunk(group, first, last, max_size, [&](int64_t row, int32_t* out) {
          return write_union(matrix[row], group_rows[row - first], matrix.rows, *sets[thread], out);
        });
      },
      Order::kAscending);
  result.indices.shrink(accumulate_row_sizes(result.indptr));
  return result;
}

}  // namespace

Csr symmetrize(const Context& context, const CsrView& matrix, int64_t max_entries) {
  const auto run = matrix.rows > kCachedKeys ? symmetrize_large : symmetrize_small;
  return run(context, matrix, max_entries);
}

}  // namespace subpool
