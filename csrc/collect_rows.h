// Builds a CSR matrix in one parallel pass over rows whose sizes are not known beforehand.
#pragma once

#include <cmath>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "node_set.h"
#include "parallel.h"
#include "random.h"

namespace subpool {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;

struct TooLargeError {
  int64_t estimated_entries;
};

struct CsrLimits {
  int64_t rows, columns;
  int64_t max_entries = kUnlimited;
  int64_t max_row_size = kUnlimited;
};

// Turns row sizes, stored at indptr[row + 1], into offsets in place. Returns the entry count.
inline int64_t accumulate_row_sizes(const Buffer<int64_t>& indptr) {
  indptr[0] = 0;
  for (int64_t row = 1; row < indptr.size(); ++row) indptr[row] += indptr[row - 1];
  return indptr[indptr.size() - 1];
}

// Copies finished chunks into the result in order. No thread waits: the one that finishes the first
// missing chunk also copies the finished chunks after it.
class ChunkMerger {
 public:
  ChunkMerger(int64_t chunks, const Csr& result, int64_t capacity)
      : finished_(chunks),
        sizes_(result.indptr.data() + 1),
        out_(result.indices.data()),
        capacity_(capacity) {}

  // write(row, out) writes a row and returns its end; all rows total at most `max_size` entries.
  // Their sizes go into the result's indptr, for `accumulate_row_sizes`.
  template <class Write>
  void write_chunk(int64_t chunk, int64_t first, int64_t last, int64_t max_size, Write&& write) {
    Buffer<int32_t> entries = first < last ? acquire_buffer(max_size) : Buffer<int32_t>();
    int32_t* end = entries.data();
    for (int64_t row = first; row < last; ++row) {
      int32_t* const begin = end;
      end = write(row, begin);
      sizes_[row] = end - begin;
    }
    const int64_t count = end - entries.data();
    commit_chunk(chunk, std::move(entries), count);
  }

 private:
  Buffer<int32_t> acquire_buffer(int64_t size) {
    const std::lock_guard lock(mutex_);
    while (!free_buffers_.empty()) {
      Buffer<int32_t> buffer = std::move(free_buffers_.back());
      free_buffers_.pop_back();
      if (buffer.size() >= size) return buffer;
    }
    return Buffer<int32_t>(size + size / 2);
  }

  void commit_chunk(int64_t chunk, Buffer<int32_t> entries, int64_t count) {
    std::unique_lock lock(mutex_);
    finished_[chunk] = Chunk{std::move(entries), count};
    while (next_ < finished_.size() && finished_[next_]) {
      Chunk ready = std::move(*finished_[next_++]);
      const int64_t start = merged_count_;
      merged_count_ += ready.count;
      if (merged_count_ > capacity_) throw TooLargeError{merged_count_};
      lock.unlock();
      std::copy_n(ready.entries.data(), ready.count, out_ + start);
      lock.lock();
      free_buffers_.push_back(std::move(ready.entries));
    }
  }

  struct Chunk {
    Buffer<int32_t> entries;
    int64_t count;
  };

  std::mutex mutex_;
  std::vector<std::optional<Chunk>> finished_;
  std::vector<Buffer<int32_t>> free_buffers_;
  size_t next_ = 0;
  int64_t* sizes_;
  int32_t* out_;
  int64_t capacity_, merged_count_ = 0;
};

namespace detail {

struct Estimate {
  double entries = 0, standard_error = 0;
};

template <class RowSize>
Estimate estimate_entries(const Context& context, int64_t rows, const RowSize& row_size) {
  const int64_t samples = std::min<int64_t>(rows, 128);
  std::vector<double> sizes(samples);
  parallel_for(context, samples, [&](int64_t i, int thread) {
    const int64_t first = rows * i / samples, last = rows * (i + 1) / samples;
    sizes[i] =
        row_size(first + RandomStream::to_range(RandomStream(0, i).next(), last - first), thread);
  });
  double mean = 0, squares = 0;
  for (double size : sizes) mean += size / samples;
  for (double size : sizes) squares += (size - mean) * (size - mean);
  return {mean * rows, std::sqrt(squares) / samples * rows};
}

}  // namespace detail

// `work(row)` estimates a row's cost, and is an upper bound on its size. `make_writer()` returns
// one thread's writer: writer(row, out) writes the row and returns its end. `out` has kWritePadding
// extra elements.
template <class Work, class MakeWriter>
Csr collect_rows(const Context& context, const CsrLimits& limits, const Work& work,
                 const MakeWriter& make_writer) {
  const int64_t max_row_size = std::min(limits.columns, limits.max_row_size);
  Buffer<int64_t> work_prefix(limits.rows + 1);
  int64_t capacity = work_prefix[0] = 0;
  for (int64_t row = 0; row < limits.rows; ++row) {
    const int64_t cost = work(row);
    work_prefix[row + 1] = work_prefix[row] + cost;
    capacity += std::min(cost, max_row_size);
  }
  const auto max_size = [&](int64_t first, int64_t last) {
    return std::min(work_prefix[last] - work_prefix[first], (last - first) * max_row_size) +
           kWritePadding;
  };

  std::vector<std::unique_ptr<decltype(make_writer())>> writers(context.threads);
  const auto get_writer = [&](int thread) -> auto& {
    if (!writers[thread]) writers[thread].reset(new auto(make_writer()));
    return *writers[thread];
  };

  // Fail early if a sample of rows is far over the limit. Near it, only the full pass decides.
  detail::Estimate estimate;
  if (capacity > limits.max_entries && limits.rows > 0) {
    estimate = detail::estimate_entries(context, limits.rows, [&](int64_t row, int thread) {
      const Buffer<int32_t> out(max_size(row, row + 1));
      return get_writer(thread)(row, out.data()) - out.data();
    });
    if (estimate.entries - 4 * estimate.standard_error > 2.0 * limits.max_entries) {
      throw TooLargeError{std::llround(estimate.entries)};
    }
    capacity = limits.max_entries;
  }

  Csr result{Buffer<int64_t>(limits.rows + 1), Buffer<int32_t>(capacity), limits.columns};
  // Chunks are small enough to stay in the cache until merged, but there are about 2^18 at most.
  const int64_t total = work_prefix[limits.rows];
  const int64_t cached_work = std::clamp<int64_t>(total / (8 * context.threads), 1 << 13, 1 << 16);
  const RowChunks chunks(work_prefix.data(), limits.rows, std::max(cached_work, total >> 18));
  ChunkMerger merger(chunks.count(), result, capacity);
  try {
    parallel_for(
        context, chunks.count(),
        [&](int64_t chunk, int thread) {
          const int64_t first = chunks.first_row(chunk), last = chunks.first_row(chunk + 1);
          merger.write_chunk(chunk, first, last, max_size(first, last), get_writer(thread));
        },
        Order::kAscending);
  } catch (const TooLargeError& error) {
    throw TooLargeError{std::max<int64_t>(error.estimated_entries, std::llround(estimate.entries))};
  }
  result.indices.shrink(accumulate_row_sizes(result.indptr));
  return result;
}

}  // namespace subpool
