// Kernels that build sparse matrices. Every row that they return is ascending and distinct.
#pragma once

#include <span>

#include "collect_rows.h"

namespace subpool {

// Row u lists v for each pair (u, v), and with `symmetric` for each (v, u) too.
template <class Id>
Csr build_adjacency(const Context& context, std::span<const Id> src, std::span<const Id> dst,
                    int64_t node_count, bool symmetric, bool add_loops);

// Row u lists u and the nodes within `hop_count` steps, or a uniform `max_neighbors` of them.
Csr sample_khop(const Context& context, const CsrView& graph, int64_t hop_count,
                int64_t max_neighbors, uint64_t seed, int64_t max_entries);

struct WalkConfig {
  int64_t length, walk_count;
  uint64_t seed;
  bool symmetric;
};

// Row u lists u and the nodes that its walks visit. Steps are uniform, or follow `weights`.
Csr sample_random_walks(const Context& context, const CsrView& graph, Dense<const double> weights,
                        const WalkConfig& config, int64_t max_entries);

// `permutation`, if not null, receives the index in `matrix` of each entry of the transpose.
Csr transpose(const Context& context, const CsrView& matrix, int64_t* permutation = nullptr);

// The union of a square matrix and its transpose.
Csr symmetrize(const Context& context, const CsrView& matrix, int64_t max_entries);

Csr select_rows(const Context& context, const CsrView& matrix, std::span<const int64_t> rows);

// Returns `rows`, each with its diagonal entry and a uniform sample of `sample_size` of its
// entries. `weights` receives each returned entry's inverse inclusion probability.
Csr sample_rows(const Context& context, const CsrView& matrix, std::span<const int64_t> rows,
                int64_t sample_size, uint64_t seed, double* weights);

// Writes the non-empty columns to `column_ids`, and returns their count. `indices` receives each
// entry's index in that list.
int64_t compact_columns(const Context& context, const CsrView& matrix, int32_t* indices,
                        int64_t* column_ids);

// words[i][row] gets a bit for each of the row's columns from 64 * i on.
void build_bitmap(const Context& context, const CsrView& matrix, Dense<uint64_t> words);

// Returns the layout that slices.h describes.
Csr build_slices(const Context& context, const CsrView& matrix);

// Writes the index of each (row, column) among the entries. All of them must exist.
template <class Id>
void locate_entries(const Context& context, const CsrView& matrix, std::span<const Id> rows,
                    const Id* columns, int64_t* entry_indices);

template <class T>
Csr find_nonzeros(const Context& context, Dense<const T> x, int64_t max_entries);

// Returns whether `x` equals `matrix` with the values `entries`, none of which is zero.
template <class T>
bool equals_sparse(const Context& context, Dense<const T> x, CsrView matrix,
                   Dense<const T> entries);

}  // namespace subpool
