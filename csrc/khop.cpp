#include "structure.h"

namespace subpool {
namespace {

// The neighbors of high-degree nodes as bitmaps, since one OR pass is faster than adding each node.
class HubBitmaps {
 public:
  HubBitmaps(const Context& context, const CsrView& graph)
      : width_(ceil_div(graph.rows, 64)), min_degree_(16 + width_ / 8), slots_(graph.rows) {
    // At this threshold the bitmaps take at most 16 times the hubs' own rows.
    std::vector<int32_t> hubs;
    for (int64_t node = 0; node < graph.rows; ++node) {
      slots_[node] = hubs.size();
      if (is_hub(graph.size(node))) hubs.push_back(node);
    }
    bitmaps_ = Buffer<unsigned long long>(hubs.size() * width_);
    parallel_for(context, hubs.size(), [&](int64_t slot, int) {
      unsigned long long* bitmap = bitmaps_.data() + slot * width_;
      std::fill_n(bitmap, width_, 0);
      for (const int32_t* node = graph.begin(hubs[slot]); node != graph.end(hubs[slot]); ++node) {
        bitmap[*node / 64] |= 1ULL << (*node % 64);
      }
    });
  }

  bool is_hub(int64_t degree) const { return degree >= min_degree_; }
  const unsigned long long* get(int32_t hub) const {
    return bitmaps_.data() + slots_[hub] * width_;
  }

 private:
  int64_t width_, min_degree_;  // `width_` is a bitmap's length in words
  Buffer<int32_t> slots_;
  Buffer<unsigned long long> bitmaps_;
};

// Returns each node's number of walks of up to `hop_count` steps: a bound on row size and cost.
std::vector<int64_t> count_walks(const Context& context, const CsrView& graph, int64_t hop_count) {
  // On long chains, counting any further would cost more than the search itself.
  if (hop_count > 32) return std::vector<int64_t>(graph.rows, graph.rows);
  std::vector<int64_t> counts(graph.rows, 1), previous_counts(graph.rows);
  for (int64_t hop = 0; hop < hop_count; ++hop) {
    counts.swap(previous_counts);
    for_sparse_rows(context, graph, 1 << 16, [&](int64_t first, int64_t last, int) {
      for (int64_t row = first; row < last; ++row) {
        int64_t count = 1;
        for (const int32_t* node = graph.begin(row); node != graph.end(row); ++node) {
          count += previous_counts[*node];
        }
        counts[row] = std::min(count, graph.rows);
      }
    });
  }
  return counts;
}

class BreadthFirstSearch {
 public:
  BreadthFirstSearch(const CsrView& graph, const HubBitmaps& hubs, int64_t hop_count,
                     int64_t max_neighbors, uint64_t seed)
      : graph_(graph),
        hubs_(hubs),
        hop_count_(hop_count),
        max_neighbors_(max_neighbors),
        seed_(seed),
        is_large_(exceeds_cache(graph.entries() * sizeof(int32_t))),
        visited_(graph.rows),
        nodes_(graph.rows + kWritePadding) {}

  int32_t* operator()(int32_t center, int32_t* out) {
    if (is_large_ && hop_count_ > 1) prefetch_next_centers(center);
    visit_neighborhood(center);
    return max_neighbors_ < graph_.rows ? drain_sample(center, out) : visited_.drain(out);
  }

 private:
  // Prefetches the neighbors' offsets for center + 2, and the neighbors' rows for center + 1.
  void prefetch_next_centers(int64_t center) const {
    if (center + 2 >= graph_.rows) return;
    const auto get_row_prefix = [&](int64_t row) {
      return graph_[row].first(std::min<int64_t>(graph_.size(row), 32));
    };
    for (const int32_t node : get_row_prefix(center + 2)) __builtin_prefetch(graph_.indptr + node);
    for (const int32_t node : get_row_prefix(center + 1)) {
      __builtin_prefetch(graph_.begin(node));
      __builtin_prefetch(graph_.begin(node) + 16);
    }
  }

  void visit_neighborhood(int32_t center) {
    visited_.add(center);
    if (hop_count_ == 0) return;
    int32_t* frontier = nodes_.data();
    int32_t* end = frontier;
    *end++ = center;
    for (int64_t hop = 1; hop < hop_count_ && frontier != end; ++hop) {
      for (const int32_t* const last = end; frontier != last; ++frontier) {
        for (const int32_t* node = graph_.begin(*frontier); node != graph_.end(*frontier); ++node) {
          *end = *node;
          end += !visited_.contains(*node);
          visited_.add(*node);
        }
      }
    }
    // The last hop is most of the work, and need not know which of its nodes are new.
    for (const int32_t* node = frontier; node != end; ++node) {
      const int64_t size = std::min<int64_t>(graph_.size(*node), 256);
      for (int64_t i = 0; i < size + 15; i += 16) __builtin_prefetch(graph_.begin(*node) + i);
    }
    for (; frontier != end; ++frontier) {
      if (hubs_.is_hub(graph_.size(*frontier))) {
        visited_.add_bitmap(hubs_.get(*frontier));
      } else {
        visited_.add(graph_.begin(*frontier), graph_.end(*frontier));
      }
    }
  }

  // Writes the center and a sample of `max_neighbors_` other visited nodes, by Floyd's algorithm.
  int32_t* drain_sample(int32_t center, int32_t* out) {
    int32_t* const row = nodes_.data();
    const int64_t count = visited_.drain(row) - row - 1;
    if (count <= max_neighbors_) return std::copy_n(row, count + 1, out);
    // Sample row indices, which are denser than node ids. The last index replaces the center's.
    const int64_t center_index = std::lower_bound(row, row + count, center) - row;
    const auto skip_center = [=](int64_t index) { return index == center_index ? count : index; };
    RandomStream random(seed_, center);
    for (int64_t last = count - max_neighbors_; last < count; ++last) {
      const int32_t drawn = skip_center(RandomStream::to_range(random.next(), last + 1));
      visited_.add(visited_.contains(drawn) ? skip_center(last) : drawn);
    }
    visited_.add(center_index);
    int32_t* const end = visited_.drain(out);
    return std::transform(out, end, out, [row](int32_t index) { return row[index]; });
  }

  const CsrView graph_;
  const HubBitmaps& hubs_;
  const int64_t hop_count_, max_neighbors_;
  const uint64_t seed_;
  const bool is_large_;
  NodeSet visited_;
  Buffer<int32_t> nodes_;
};

}  // namespace

Csr sample_khop(const Context& context, const CsrView& graph, int64_t hop_count,
                int64_t max_neighbors, uint64_t seed, int64_t max_entries) {
  const HubBitmaps hubs(context, graph);
  const std::vector<int64_t> walk_counts = count_walks(context, graph, hop_count);
  return collect_rows(
      context, {graph.rows, graph.rows, max_entries, max_neighbors + 1},
      [&](int64_t row) { return walk_counts[row]; },
      [&] { return BreadthFirstSearch(graph, hubs, hop_count, max_neighbors, seed); });
}

}  // namespace subpool
