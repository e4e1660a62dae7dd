// A square bit matrix: the fastest way to symmetrize a result with several entries per 64-bit word.
#pragma once

#include "collect_rows.h"
#include "tile.h"

namespace subpool {

// One flag per node, with the `add` interface of a NodeSet.
struct FlagSet {
  Flag* flags;

  void add(uint32_t node) const { flags[node] = Flag::kSet; }
  void add(const int32_t* first, const int32_t* last) const {
#pragma GCC unroll 4
    for (; first != last; ++first) add(*first);
  }
};

class BitMatrix {
 public:
  static constexpr int64_t kMaxNodes = 1 << 15;

  explicit BitMatrix(int64_t node_count)
      : node_count_(node_count),
        strip_count_(ceil_div(node_count, kBlockSize)),
        blocks_(allocate_array<Block>(strip_count_ * strip_count_)) {}

  // `make_writer()` returns a writer for 64 rows: writer(row, flag_set) adds the row's columns.
  template <class MakeWriter>
  void fill(const Context& context, const MakeWriter& make_writer) {
    parallel_for(context, strip_count_ * kLanes, [&](int64_t block, int) {
      const int64_t strips = strip_count_;
      auto write = make_writer();
      const Flags flags(strips * kBlockSize);
      Block* const strip_blocks = &blocks_[block / kLanes * strips];
      for (int64_t row = 64 * block; row < 64 * (block + 1); ++row) {
        if (row < node_count_) write(row, FlagSet{flags.data()});
        Flag* const row_flags = flags.data();
        for (int64_t i = 0; i < strips; ++i) {
          Words* const words = strip_blocks[i].rows + row % kBlockSize;
          __builtin_prefetch(words + 2, 1);
          for (int lane = 0; lane < kLanes; ++lane)
            (*words)[lane] = pack_and_clear(row_flags + i * kBlockSize + 64 * lane);
        }
      }
    });
  }

  // Returns the union with the transpose.
  Csr symmetrize(const Context& context, int64_t max_entries) const {
    Buffer<int64_t> indptr(node_count_ + 1);
    std::vector<PooledArray<uint16_t>> strips(strip_count_);
    std::atomic<int64_t> entries = 0;
    parallel_for(context, strips.size(), [&](int64_t strip, int) {
      const PooledArray<Word> words = compute_union_strip(strip);
      const int64_t first = strip * kBlockSize, width = strip_count_ * kLanes;
      int64_t count = 0;
      for (const Word word : std::span(words.get(), kBlockSize * width))
        count += std::popcount(word);
      if ((entries += count) > max_entries) throw TooLargeError{entries};
      strips[strip] = allocate_array<uint16_t>(count + kWritePadding);
      uint16_t* end = strips[strip].get();
      for (int64_t row = 0; row < std::min<int64_t>(kBlockSize, node_count_ - first); ++row) {
        const uint16_t* const begin = end;
        const Word* const row_words = &words[row * width];
        for (int64_t i = 0; i < width; ++i) end = append_bits(row_words[i], 64 * i, end);
        indptr[first + row + 1] = end - begin;
      }
    });
    Buffer<int32_t> indices(accumulate_row_sizes(indptr));
    parallel_for(context, strips.size(), [&](int64_t strip, int) {
      const int64_t begin = indptr[strip * kBlockSize],
                    end = indptr[std::min(node_count_, (strip + 1) * kBlockSize)];
      std::copy_n(strips[strip].get(), end - begin, indices.data() + begin);
    });
    return {std::move(indptr), std::move(indices), node_count_};
  }

 private:
  using Word = unsigned long long;
  typedef Word Words __attribute__((vector_size(kVectorBytes)));
  // A strip has as many rows as a SIMD vector has bits, so it consists of square blocks.
  static constexpr int kLanes = kVectorBytes / 8, kBlockSize = 64 * kLanes;

  struct Block {
    Words rows[kBlockSize];
    Words padding[3];  // avoids cache set conflicts between the blocks of a row
  };

  // Returns one strip's rows of the union with the transpose.
  PooledArray<Word> compute_union_strip(int64_t strip) const {
    const int64_t strips = strip_count_;
    PooledArray<Word> result = allocate_array<Word>(kBlockSize * strips * kLanes);
    Words* const out = reinterpret_cast<Words*>(result.get());
    for (int64_t other = 0; other < strips; ++other) {
      const Block& original = blocks_[strip * strips + other];
      Words transposed[kBlockSize];
      transpose(blocks_[other * strips + strip].rows, transposed);
      for (int row = 0; row < kBlockSize; ++row)
        out[row * strips + other] = original.rows[row] | transposed[row];
    }
    return result;
  }

  // Transposes 64 x 64 bits by recursively swapping the off-diagonal quadrants.
  template <int Half = 32>
  static void transpose_bits(Words* rows) {
    constexpr Word kLow = ~0ULL / ((1ULL << Half) + 1);
    for (int square = 0; square < 64; square += 2 * Half) {
      for (int row = square; row < square + Half; ++row) {
        const Words differing = ((rows[row] >> Half) ^ rows[row + Half]) & kLow;
        rows[row] ^= differing << Half;
        rows[row + Half] ^= differing;
      }
    }
    if constexpr (Half > 1) transpose_bits<Half / 2>(rows);
  }

  // The same recursion on the 64-bit lanes of the vectors.
  template <size_t Half, size_t... Lane>
  static void transpose_lanes(Words* rows, std::index_sequence<Lane...> lanes) {
#pragma GCC unroll 8
    for (size_t row = 0; row < kLanes; ++row) {
      if (row & Half) continue;
      const Words upper = rows[row], lower = rows[row + Half];
      rows[row] = Words{(Lane & Half ? lower[Lane ^ Half] : upper[Lane])...};
      rows[row + Half] = Words{(Lane & Half ? lower[Lane] : upper[Lane ^ Half])...};
    }
    if constexpr (Half > 1) transpose_lanes<Half / 2>(rows, lanes);
  }

  static void transpose(const Words* patch, Words* out) {
    for (int row = 0; row < 64; ++row) {
      Words rows[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kLanes; ++i) rows[i] = patch[64 * i + row];
      transpose_lanes<kLanes / 2>(rows, std::make_index_sequence<kLanes>());
#pragma GCC unroll 8
      for (int i = 0; i < kLanes; ++i) out[64 * i + row] = rows[i];
    }
    for (int block = 0; block < kLanes; ++block) transpose_bits(out + 64 * block);
  }

  int64_t node_count_, strip_count_;
  PooledArray<Block> blocks_;
};

}  // namespace subpool
