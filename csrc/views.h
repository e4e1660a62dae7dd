// The matrices that kernels read and return.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "memory.h"

namespace subpool {

// The sparsity pattern of a matrix, in CSR. Kernels do not validate it; Python does.
struct CsrView {
  const int64_t* indptr;
  const int32_t* indices;
  int64_t rows;
  int64_t columns;

  int64_t entries() const { return indptr[rows]; }
  int64_t size(int64_t row) const { return indptr[row + 1] - indptr[row]; }
  const int32_t* begin(int64_t row) const { return indices + indptr[row]; }
  const int32_t* end(int64_t row) const { return indices + indptr[row + 1]; }
  std::span<const int32_t> operator[](int64_t row) const { return {begin(row), end(row)}; }

  // Returns the first row of `part`, of `part_count` row ranges with about equal entry counts.
  int64_t find_part_row(int64_t part, int64_t part_count) const {
    return std::lower_bound(indptr, indptr + rows, entries() * part / part_count) - indptr;
  }
};

struct Csr {
  Buffer<int64_t> indptr;
  Buffer<int32_t> indices;
  int64_t columns;

  CsrView view() const { return {indptr.data(), indices.data(), indptr.size() - 1, columns}; }
};

// A contiguous row-major matrix. A null matrix, for an omitted argument, has no data.
template <class T>
struct Dense {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;

  T* operator[](int64_t row) const { return data + row * width; }
  Dense block(int64_t first, int64_t count) const { return {(*this)[first], count, width}; }
  int64_t size() const { return rows * width; }
  operator Dense<const T>() const { return {data, rows, width}; }
  explicit operator bool() const { return data != nullptr; }
};

// A graph's edges, grouped by row.
struct Incidence {
  CsrView edges;                   // row i lists the ids of node i's edges
  Dense<const int32_t> neighbors;  // the other endpoint of each entry of `edges`
};

}  // namespace subpool
