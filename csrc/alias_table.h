// Walker's alias method: samples a neighbor by edge weight, with one draw and one read.
#pragma once

#include <numeric>
#include <vector>

#include "parallel.h"

namespace subpool {

class AliasTable {
 public:
  AliasTable(const Context& context, const CsrView& graph, const double* weights)
      : slots_(graph.entries()) {
    for_sparse_rows(context, graph, 1 << 14, [&](int64_t first, int64_t last, int) {
      std::vector<int64_t> masses;
      for (int64_t row = first; row < last; ++row) build_row(graph, row, weights, masses);
    });
  }

  // The high 32 bits of draw * degree select a slot of the row, and the low bits one of its nodes.
  const int32_t* sample(int64_t row_start, int64_t degree, uint32_t draw) const {
    const uint64_t scaled = draw * uint64_t(degree);
    const Slot& slot = slots_[row_start + (scaled >> 32)];
    return slot.nodes + (uint32_t(scaled) >= slot.threshold);
  }

 private:
  struct Slot {
    uint32_t threshold;
    int32_t nodes[2];
  };

  static constexpr int64_t kSlotMass = int64_t{1} << 32;

  // Uses fixed-point masses, so that every build computes the same table.
  void build_row(const CsrView& graph, int64_t row, const double* weights,
                 std::vector<int64_t>& masses) {
    const int64_t size = graph.size(row);
    weights += graph.indptr[row];
    Slot* const slots = slots_.data() + graph.indptr[row];
    const int32_t* const nodes = graph.begin(row);
    const double total = std::accumulate(weights, weights + size, 0.0);
    masses.resize(size);
    for (int64_t i = 0; i < size; ++i) {
      // A row with zero total weight loops to itself.
      slots[i] = {0, {nodes[i], total > 0 ? nodes[i] : int32_t(row)}};
      masses[i] = total > 0 ? weights[i] / total * double(size * kSlotMass) : kSlotMass;
    }
    // Fill each underfull slot from an overfull one, which may become underfull in turn.
    int64_t large = 0;
    for (int64_t next = 0; next < size; ++next) {
      for (int64_t small = next; small <= next && masses[small] < kSlotMass; small = large) {
        while (large < size && masses[large] < kSlotMass) ++large;
        if (large == size) return;
        slots[small] = {uint32_t(masses[small]), {nodes[small], nodes[large]}};
        masses[large] -= kSlotMass - masses[small];
      }
    }
  }

  Buffer<Slot> slots_;
};

}  // namespace subpool
