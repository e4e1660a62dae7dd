#include "arithmetic.h"
#include "slices.h"
#include "structure.h"

namespace subpool {
namespace {

// The accumulators of this many rows fit in the L2 cache.
constexpr int64_t kMaxBandRows = 2048;

// Writes one band's slices, a panel at a time.
class SliceWriter {
 public:
  SliceWriter(const CsrView& matrix, int64_t first, int64_t last, int64_t padding_row)
      : next_(last - first), ends_(last - first), padding_row_(padding_row) {
    for (int64_t row = first; row < last; ++row)
      next_[row - first] = matrix.begin(row), ends_[row - first] = matrix.end(row);
  }

  int32_t* write_panel(int64_t first_column, int32_t* out) {
    sort_rows(first_column + kPanelColumns);
    for (size_t first = 0; first < order_.size(); first += kSliceRows) {
      const int length = *out++ = lengths_[order_[first]];
      std::fill_n(out, kSliceWords, padding_row_ * 0x10001);
      std::fill_n(out + kSliceWords, length * kSliceWords, kPanelColumns * kColumnFactor * 0x10001);
      for (size_t lane = 0; lane < std::min<size_t>(kSliceRows, order_.size() - first); ++lane) {
        const uint16_t row = order_[first + lane];
        char* const lane_bytes = reinterpret_cast<char*>(out) + 2 * lane;
        std::memcpy(lane_bytes, &row, 2);
        const int32_t* const columns = std::exchange(next_[row], next_[row] + lengths_[row]);
        for (int step = 0, count = lengths_[row]; step < count; ++step) {
          const uint16_t column = (columns[step] - first_column) * kColumnFactor;
          std::memcpy(lane_bytes + (step + 1) * 2 * kSliceRows, &column, 2);
        }
      }
      out += (length + 1) * kSliceWords;
    }
    *out++ = 0;
    return out;
  }

 private:
  static_assert(std::endian::native == std::endian::little);

  // Counting-sorts the rows by descending entry count before `end_column`, and drops empty ones.
  void sort_rows(int64_t end_column) {
    int starts[kPanelColumns + 1] = {};
    lengths_.resize(next_.size());
    for (size_t row = 0; row < next_.size(); ++row) {
      const int32_t* entry = next_[row];
      while (ends_[row] - entry >= 16 && entry[15] < end_column) entry += 16;
      int length = entry - next_[row];
      const int remaining = std::min<int64_t>(16, ends_[row] - entry);
      for (int i = 0; i < remaining; ++i) length += entry[i] < end_column;
      ++starts[lengths_[row] = length];
    }
    int position = 0;
    for (int length = kPanelColumns; length >= 0; --length)
      position += std::exchange(starts[length], position);
    const int nonempty_count = starts[0];
    order_.resize(next_.size());
    for (size_t row = 0; row < next_.size(); ++row) order_[starts[lengths_[row]]++] = row;
    order_.resize(nonempty_count);
  }

  std::vector<const int32_t*> next_, ends_;
  std::vector<uint16_t> lengths_, order_;
  int32_t padding_row_;
};

template <class Line>
struct RunningSum {
  Line sum;

  void update(const auto* line, int32_t) { sum.add(line); }
  void merge(const RunningSum& updated, auto) { sum = updated.sum; }
};

}  // namespace

Csr build_slices(const Context& context, const CsrView& matrix) {
  const int64_t min_band_count =
      context.threads * ceil_div(matrix.rows, kMaxBandRows * context.threads);
  const int64_t band_count = ceil_div(matrix.rows, get_band_size(matrix.rows, min_band_count));
  const int64_t size = get_band_size(matrix.rows, band_count);
  const int64_t panel_count = ceil_div(matrix.columns, kPanelColumns);
  const auto first_row = [&](int64_t band) { return std::min(band * size, matrix.rows); };
  const auto get_max_words = [&](int64_t band) {
    const int64_t entries = matrix.indptr[first_row(band + 1)] - matrix.indptr[first_row(band)];
    // In sorted rows, all padding together is at most one slice of the greatest length.
    const int64_t headers = ceil_div(size, kSliceRows) * (kSliceWords + 1) + 1;
    return entries / 2 + panel_count * (headers + kPanelColumns * kSliceWords + 1);
  };
  return collect_rows(context, {band_count, kUnlimited}, get_max_words, [&] {
    return [&](int64_t band, int32_t* out) {
      SliceWriter writer(matrix, first_row(band), first_row(band + 1), size);
      for (int64_t panel = 0; panel < panel_count; ++panel)
        out = writer.write_panel(panel * kPanelColumns, out);
      return out;
    };
  });
}

template <class T>
void sliced_spmm(const Context& context, const CsrView& slices, Factors<T> factors,
                 Dense<const T> x, Dense<T> out) {
  const int64_t size = get_band_size(out.rows, slices.rows) + 1;
  for_bands(context, slices, out,
            [&]<class Line>(Line, int64_t first, int64_t rows, const int32_t* band, int64_t column,
                            int width) {
              const auto totals = allocate_array<RunningSum<Line>>(size);
              std::fill_n(totals.get(), size, RunningSum<Line>{});
              fold_band<Line>(band, x.rows, totals.get(), T(0), [=](int64_t node, T* line) {
                const T factor = factors.columns ? factors.columns[node] : 1;
                pad_row<T>(x[node] + column, width, factor, line, Line::kWidth);
              });
              for (int64_t row = 0; row < rows; ++row) {
                if (factors.rows) totals[row].sum.scale(factors.rows[first + row]);
                totals[row].sum.store(out[first + row] + column, width);
              }
            });
}

template void sliced_spmm(const Context&, const CsrView&, Factors<float>, Dense<const float>,
                          Dense<float>);
template void sliced_spmm(const Context&, const CsrView&, Factors<double>, Dense<const double>,
                          Dense<double>);

}  // namespace subpool
