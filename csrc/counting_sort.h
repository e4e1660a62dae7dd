// A stable parallel counting sort, which turns edges into rows and rows into columns.
#pragma once

#include <utility>

#include "parallel.h"

namespace subpool {

// Up to this many keys, the cursors fit in the cache, and prefetching gains nothing.
constexpr int64_t kCachedKeys = 1 << 15;

// `visit(part, part_count, emit, prefetch)` calls emit(key, payload...) for each item of one part
// of the input, and may call prefetch(far_key, near_key) with two upcoming keys. `store(position,
// payload...)` writes an item; `out` is the array to prefetch for it. Returns each key's offset.
template <class Visit, class Store>
Buffer<int64_t> counting_sort(const Context& context, int64_t key_count, int64_t item_count,
                              const int32_t* out, const Visit& visit, const Store& store) {
  // Each part has a cursor per key; together they take no more memory than the items.
  const int64_t part_count =
      std::clamp<int64_t>(item_count / (2 * key_count + 16384), 1, context.threads);
  const Buffer<int64_t> cursors(part_count * key_count);
  parallel_for(context, part_count, [&](int64_t part, int) {
    int64_t* counts = cursors.data() + part * key_count;
    std::fill_n(counts, key_count, 0);
    visit(
        part, part_count, [counts](int64_t key, auto...) { ++counts[key]; },
        [counts](int64_t far_key, int64_t) { __builtin_prefetch(counts + far_key, 1); });
  });
  Buffer<int64_t> starts(key_count + 1);
  int64_t position = 0;
  for (int64_t key = 0; key < key_count; ++key) {
    starts[key] = position;
    for (int64_t part = 0; part < part_count; ++part) {
      position += std::exchange(cursors[part * key_count + key], position);
    }
  }
  starts[key_count] = position;
  parallel_for(context, part_count, [&](int64_t part, int) {
    int64_t* next = cursors.data() + part * key_count;
    visit(
        part, part_count,
        [next, store](int64_t key, auto... payload) { store(next[key]++, payload...); },
        [next, out](int64_t far_key, int64_t near_key) {
          __builtin_prefetch(next + far_key, 1);
          __builtin_prefetch(out + next[near_key], 1);
        });
  });
  return starts;
}

}  // namespace subpool
