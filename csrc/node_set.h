// A set of node ids that drains in ascending order, in time proportional to its size.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "bits.h"
#include "parallel.h"

namespace subpool {

// A hierarchical bitmap: two levels of flags record which words are non-zero. Flags are bytes, so
// setting one is a store with no dependency on earlier ones. Up to kMaxFlaggedNodes, where a byte
// per node fits in the cache, ranges of nodes are stored as flags too.
class NodeSet {
 public:
  explicit NodeSet(int64_t node_count)
      : word_count_(ceil_div(node_count, 64)),
        words_(word_count_),
        node_flags_(node_count <= kMaxFlaggedNodes ? word_count_ * 64 : 0),
        used_words_(ceil_div(word_count_, 64) * 64),
        used_groups_(ceil_div(word_count_, 64 * 64) * 64),
        groups_(used_groups_.size() + kWritePadding),
        word_list_(used_words_.size() + kWritePadding) {}

  // Valid only for nodes that were added individually.
  bool contains(uint32_t node) const { return words_[node / 64] >> (node % 64) & 1; }

  void add(uint32_t node) {
    words_[node / 64] |= 1ULL << (node % 64);
    used_words_[node / 64] = Flag::kSet;
    used_groups_[node / 4096] = Flag::kSet;
  }

  void add(const int32_t* first, const int32_t* last) {
    if (!node_flags_.size()) {
      for (; first != last; ++first) add(*first);
      return;
    }
    Flag *const node_flags = node_flags_.data(), *const used = used_words_.data();
#pragma GCC unroll 4
    for (; first != last; ++first) {
      const uint32_t node = *first;
      node_flags[node] = used[node / 64] = Flag::kSet;
    }
    groups_are_stale_ = true;
  }

  // Adds a plain bitmap of all the nodes.
  void add_bitmap(const unsigned long long* bitmap) {
    unsigned long long* words = words_.data();
    for (int64_t i = 0, count = word_count_; i < count; ++i) words[i] |= bitmap[i];
    words_are_stale_ = groups_are_stale_ = true;
  }

  // Moves the nodes to `out`, ascending, and returns their end.
  int32_t* drain(int32_t* out) {
    refresh_flags();
    int32_t* groups_end = groups_.data();
    for (size_t first = 0; first < used_groups_.size(); first += 64) {
      groups_end = append_bits(pack_and_clear(&used_groups_[first]), first, groups_end);
    }
    int32_t* words_end = word_list_.data();
    for (const int32_t* group = groups_.data(); group != groups_end; ++group) {
      words_end = append_bits(pack_and_clear(&used_words_[*group * 64]), *group * 64, words_end);
    }
    unsigned long long* const words = words_.data();
    Flag* const node_flags = node_flags_.size() ? node_flags_.data() : nullptr;
    for (const int32_t* word = word_list_.data(); word != words_end; ++word) {
      const int32_t index = *word;
      const uint64_t bits = std::exchange(words[index], 0) |
                            (node_flags ? pack_and_clear(node_flags + index * 64) : 0);
      out = append_bits(bits, index * 64, out);
    }
    return out;
  }

 private:
  static constexpr int64_t kMaxFlaggedNodes = 1 << 15;

  void refresh_flags() {
    if (std::exchange(words_are_stale_, false)) {
      const unsigned long long* words = words_.data();
      Flag* used = used_words_.data();
      for (int64_t i = 0, count = word_count_; i < count; ++i) {
        used[i] = Flag(uint8_t(used[i]) | (words[i] ? 0xff : 0));
      }
    }
    if (std::exchange(groups_are_stale_, false)) {
      std::fill_n(used_groups_.data(), used_words_.size() / 64, Flag::kSet);
    }
  }

  int64_t word_count_;
  // Not uint64_t, which may alias the int64_t offsets that callers read in the same loop.
  std::vector<unsigned long long> words_;
  Flags node_flags_, used_words_, used_groups_;
  std::vector<int32_t> groups_, word_list_;
  bool words_are_stale_ = false, groups_are_stale_ = false;
};

}  // namespace subpool
