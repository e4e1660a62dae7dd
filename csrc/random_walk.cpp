#include "alias_table.h"
#include "bit_matrix.h"
#include "structure.h"

namespace subpool {
namespace {

// This many of a node's walks advance in lockstep. It fixes the order of draws: never change it.
constexpr int kWalkLanes = 128;
// In a large graph, this many nodes' walks advance together, so that their cache misses overlap.
constexpr int kBatchNodes = 8;

// `step_fn(node, draw)` returns a pointer to the next node. At a node without neighbors, that is
// the node itself, which visits the same set as ending the walk.
template <class Step>
class Walker {
 public:
  Walker(const CsrView& graph, const Step& step_fn, const WalkConfig& config)
      : graph_(graph),
        step_fn_(step_fn),
        config_(config),
        is_large_(exceeds_cache(graph.entries() * sizeof(int32_t))),
        batch_size_(is_large_ && config.walk_count <= kWalkLanes && config.length <= kWalkLanes
                        ? kBatchNodes
                        : 1),
        trace_size_(config.length * std::min<int64_t>(config.walk_count, kWalkLanes)),
        traces_(allocate_array<int32_t>(batch_size_ * trace_size_)) {}

  // Adds `row` and every node that its walks visit to `visited`.
  void visit(int64_t row, auto&& visited) {
    visited.add(row);
    if (!graph_.size(row)) return;
    for (int64_t first_walk = 0; first_walk < config_.walk_count; first_walk += kWalkLanes) {
      const int lanes = std::min<int64_t>(config_.walk_count - first_walk, kWalkLanes);
      if (!first_walk && (batch_size_ == 1 || !is_batched(row))) begin_batch(row);
      if (first_walk || !cursor_) run_walks(lanes);
      const int32_t* const trace = &traces_[cursor_ * trace_size_];
      visited.add(trace, trace + config_.length * lanes);
    }
    ++cursor_;
  }

 private:
  bool is_batched(int64_t row) const { return cursor_ < starts_.size() && starts_[cursor_] == row; }

  void begin_batch(int64_t row) {
    starts_.clear(), streams_.clear(), cursor_ = 0;
    for (const int64_t last = std::min(row + batch_size_, graph_.rows); row < last; ++row) {
      if (graph_.size(row)) starts_.push_back(row), streams_.emplace_back(config_.seed, row);
    }
  }

  [[gnu::noinline]] void run_walks(const int lanes) {
    const Step step_fn = step_fn_;
    const int64_t* const indptr = graph_.indptr;
    uint32_t draws[kWalkLanes];
    decltype(step_fn(0, 0)) targets[kBatchNodes][kWalkLanes];
    for (int64_t step = 0; step < config_.length; ++step) {
      const auto get_trace = [&](size_t node) {
        return &traces_[node * trace_size_ + step * lanes];
      };
      for (size_t node = 0; node < starts_.size(); ++node) {
        streams_[node].fill(draws, lanes);
        int32_t* const current = get_trace(node);
        if (step == 0) {
          const int32_t start = starts_[node];
#pragma GCC unroll 4
          for (int i = 0; i < lanes; ++i) current[i] = *step_fn(start, draws[i]);
        } else if (is_large_) {
#pragma GCC unroll 4
          for (int i = 0; i < lanes; ++i)
            __builtin_prefetch(targets[node][i] = step_fn(current[i - lanes], draws[i]));
        } else {
#pragma GCC unroll 4
          for (int i = 0; i < lanes; ++i) current[i] = *step_fn(current[i - lanes], draws[i]);
        }
      }
      // Every load was prefetched above, before any of them is used.
      for (size_t node = 0; is_large_ && node < starts_.size(); ++node) {
        int32_t* const current = get_trace(node);
        if (step > 0) {
          for (int i = 0; i < lanes; ++i) current[i] = *targets[node][i];
        }
        if (step + 1 < config_.length) {
          for (int i = 0; i < lanes; ++i) __builtin_prefetch(indptr + current[i]);
        }
      }
    }
  }

  const CsrView graph_;
  const Step step_fn_;
  const WalkConfig config_;
  const bool is_large_;
  const int64_t batch_size_, trace_size_;
  PooledArray<int32_t> traces_;
  std::vector<int32_t> starts_;
  std::vector<RandomStream> streams_;
  size_t cursor_ = 0;
};

// A small graph with 16-bit ids, since steps are bound by load latency. A sink gets a self-loop.
class Uint16Graph {
 public:
  explicit Uint16Graph(const CsrView& graph)
      : rows_(graph.rows), nodes_(allocate_array<uint16_t>(graph.entries() + graph.rows)) {
    uint16_t* const loops = std::copy_n(graph.indices, graph.entries(), nodes_.get());
    std::iota(loops, loops + graph.rows, 0);
    for (int64_t row = 0; row < graph.rows; ++row) {
      const uint32_t first = graph.indptr[row], size = graph.size(row);
      rows_[row] = size ? Row{first, size} : Row{uint32_t(graph.entries() + row), 1};
    }
  }

  auto make_step() const {
    return [rows = rows_.data(), nodes = nodes_.get()](uint32_t node, uint32_t draw) {
      return nodes + rows[node].first + RandomStream::to_range(draw, rows[node].size);
    };
  }

 private:
  struct Row {
    uint32_t first, size;
  };

  Buffer<Row> rows_;
  PooledArray<uint16_t> nodes_;
};

// Whether the expected rows are long enough for a BitMatrix to symmetrize them faster.
bool is_dense_result(const CsrView& graph, const WalkConfig& config) {
  const double reach = std::pow(graph.entries() / (graph.rows + 1.0), config.length);
  const double row_size = std::min<double>(reach, config.length * config.walk_count);
  return config.symmetric && graph.rows <= std::min<double>(48 * row_size, BitMatrix::kMaxNodes);
}

template <class Step>
Csr walk_dense(const Context& context, const CsrView& graph, const Step& step_fn,
               const WalkConfig& config, int64_t max_entries) {
  BitMatrix bit_matrix(graph.rows);
  bit_matrix.fill(context, [&] {
    return [walker = Walker(graph, step_fn, config)](int64_t row, FlagSet flag_set) mutable {
      walker.visit(row, flag_set);
    };
  });
  return bit_matrix.symmetrize(context, max_entries);
}

template <class Step>
Csr walk_sparse(const Context& context, const CsrView& graph, const Step& step_fn,
                const WalkConfig& config, int64_t max_entries) {
  Csr rows = collect_rows(
      context, {graph.rows, graph.rows, max_entries},
      [&](int64_t row) { return graph.size(row) ? 1 + config.length * config.walk_count : 1; },
      [&] {
        return [walker = Walker(graph, step_fn, config), visited = NodeSet(graph.rows)](
                   int64_t row, int32_t* out) mutable {
          walker.visit(row, visited);
          return visited.drain(out);
        };
      });
  return config.symmetric ? symmetrize(context, rows.view(), max_entries) : std::move(rows);
}

}  // namespace

Csr sample_random_walks(const Context& context, const CsrView& graph, Dense<const double> weights,
                        const WalkConfig& config, int64_t max_entries) {
  if (weights) {
    const AliasTable table(context, graph, weights.data);
    const auto step_fn = [graph, &table](const int32_t& node, uint32_t draw) {
      return graph.size(node) ? table.sample(graph.indptr[node], graph.size(node), draw) : &node;
    };
    return is_dense_result(graph, config)
               ? walk_dense(context, graph, step_fn, config, max_entries)
               : walk_sparse(context, graph, step_fn, config, max_entries);
  }
  if (is_dense_result(graph, config)) {
    const Uint16Graph compact(graph);
    return walk_dense(context, graph, compact.make_step(), config, max_entries);
  }
  const auto step_fn = [graph](const int32_t& node, uint32_t draw) {
    const int64_t degree = graph.size(node);
    return degree ? graph.begin(node) + RandomStream::to_range(draw, degree) : &node;
  };
  return walk_sparse(context, graph, step_fn, config, max_entries);
}

}  // namespace subpool
