// A layout for matrices with long rows, after sliced ELLPACK (Kreutzer et al., 2014).
//
// Columns are split into panels, so that one cache line of each embedding in a panel stays in the
// L1 cache while a band of rows is processed. Within a panel, rows of similar length are
// interleaved as a slice, which avoids branch mispredictions and dependency chains.
//
// It is stored as a CsrView with one row of words per band: for each panel, its slices and then a
// zero. A slice is its length, its row ids, and for each step its rows' columns. Each 32-bit word
// holds two 16-bit rows or columns.
#pragma once

#include "tile.h"

namespace subpool {

constexpr int kPanelColumns = 512, kSliceRows = 8, kSliceWords = kSliceRows / 2;
// A column is stored times 8, because x86 addressing scales an index by at most 8.
constexpr int kColumnShift = 3, kColumnFactor = 1 << kColumnShift;

// A slice's padding is the row after the band's last, and the column after the panel's last.
inline int64_t get_band_size(int64_t rows, int64_t bands) { return ceil_div(rows, bands); }

// Calls body(tile, first row, rows, band, first column, width) for each cache line of each band.
template <class T, class Body>
void for_bands(const Context& context, const CsrView& slices, Dense<T> out, const Body& body) {
  constexpr int kLine = 64 / sizeof(T);
  const int64_t lines = ceil_div(out.width, kLine), size = get_band_size(out.rows, slices.rows);
  parallel_for(context, slices.rows * lines, [&](int64_t task, int) {
    const int64_t band = task / lines, column = task % lines * kLine;
    const int width = std::min<int64_t>(kLine, out.width - column);
    const int64_t first = band * size, rows = std::min(size, out.rows - first);
    dispatch_tile<T, 64 / kVectorBytes>(
        width, [&](auto tile) { body(tile, first, rows, slices.begin(band), column, width); });
  });
}

// Folds each entry into its row's state, in column order. For each slice, a copy of the state calls
// update(line, word), and then the state calls merge(copy, decode_node), where decode_node(word)
// returns a node id. `fill(node, line)` copies one cache line of an embedding, and `padding` is the
// identity element of the fold.
template <class Line, class State, class T, class Fill>
void fold_band(const int32_t* words, int64_t columns, State* states, T padding, const Fill& fill) {
  // As many rows as fit in the registers.
  constexpr int kVectors = sizeof(State) / sizeof(typename Line::Vector);
  constexpr int kRowsInRegisters =
      std::clamp((kVectorBytes == 64 ? 16 : 8) / kVectors, 2, kSliceRows);
  alignas(64) T panel[(kPanelColumns + 1) * Line::kWidth];
  std::fill_n(panel + kPanelColumns * Line::kWidth, Line::kWidth, padding);
  const auto get_uint16 = [](const int32_t* words, int i) -> uint32_t {
    return uint16_t(uint32_t(words[i / 2]) >> (i % 2 * 16));
  };
  for (int64_t first = 0; first < columns; first += kPanelColumns) {
    for (int64_t i = 0; i < std::min<int64_t>(kPanelColumns, columns - first); ++i)
      fill(first + i, panel + i * Line::kWidth);
    while (const int64_t length = *words++) {
      for (int lane = 0; lane < kSliceRows; lane += kRowsInRegisters) {
        const int32_t* const rows = words + lane / 2;
        State registers[kRowsInRegisters];
#pragma GCC unroll 8
        for (int i = 0; i < kRowsInRegisters; ++i) registers[i] = states[get_uint16(rows, i)];
        for (int64_t step = 1; step <= length; ++step) {
#pragma GCC unroll 8
          for (int i = 0; i < kRowsInRegisters; ++i) {
            const size_t column = get_uint16(rows + step * kSliceWords, i);
            const char* line =
                reinterpret_cast<char*>(panel) + column * (sizeof(Line) / kColumnFactor);
            registers[i].update(reinterpret_cast<const T*>(line), rows[step * kSliceWords + i / 2]);
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRowsInRegisters; ++i) {
          states[get_uint16(rows, i)].merge(registers[i], [=](auto word) {
            return int32_t(first) + ((word >> (i % 2 * 16) & 0xffff) >> kColumnShift);
          });
        }
      }
      words += (length + 1) * kSliceWords;
    }
  }
}

}  // namespace subpool
