// The one parallel loop: dynamic, interruptible, and safe for exceptions.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <vector>

#include "views.h"

namespace subpool {

struct Context {
  int threads;
  void (*check_interrupt)();  // throws to stop the work; only the calling thread runs it
};

// For nested loops within a task.
constexpr Context kSingleThread{1, [] {}};

enum class Order {
  // Each thread starts on its own range of tasks, whose rows the previous kernel left in its cache,
  // and then steals from the other ranges.
  kWorkStealing,
  kAscending,
};

// Runs body(task, thread) for every task below `tasks`.
template <class Body>
void parallel_for(const Context& context, int64_t task_count, const Body& body,
                  Order order = Order::kWorkStealing) {
  using Clock = std::chrono::steady_clock;
  struct alignas(64) TaskRange {
    std::atomic<int64_t> next;
    int64_t end;
  };
  const int64_t range_count = order == Order::kAscending ? 1 : context.threads;
  std::vector<TaskRange> ranges(range_count);
  for (int64_t i = 0; i < range_count; ++i)
    ranges[i].next = task_count * i / range_count,
    ranges[i].end = task_count * (i + 1) / range_count;

  std::exception_ptr exception;
  // The team keeps torch's size even for few tasks: resizing it would end and restart threads.
#pragma omp parallel num_threads(context.threads) if (task_count > 1)
  try {
    const int thread = omp_get_thread_num();
    auto last_check = Clock::now();
    for (int64_t i = 0; i < range_count; ++i) {
      TaskRange& range = ranges[(thread + i) % range_count];
      for (int64_t task; range.next < range.end && (task = range.next++) < range.end;) {
        body(task, thread);
        if (thread == 0 && Clock::now() - last_check > std::chrono::milliseconds(50)) {
          context.check_interrupt();
          last_check = Clock::now();
        }
      }
    }
  } catch (...) {
    for (TaskRange& range : ranges) range.next = range.end;
#pragma omp critical(subpool_failure)
    if (!exception) exception = std::current_exception();
  }
  if (exception) std::rethrow_exception(exception);
}

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Splits rows into chunks of about equal work, so that high-degree rows do not unbalance threads.
class RowChunks {
 public:
  // `work` is a prefix sum, like an indptr. Each row adds a fixed overhead of 4.
  RowChunks(const int64_t* work, int64_t rows, int64_t work_per_chunk)
      : work_(work), rows_(rows), step_(std::max<int64_t>(work_per_chunk, 1)) {}

  int64_t count() const { return ceil_div(get_work_before(rows_), step_); }

  int64_t first_row(int64_t chunk) const {
    int64_t low = 0, high = rows_;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (get_work_before(middle) < chunk * step_) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

 private:
  int64_t get_work_before(int64_t row) const { return work_[row] + 4 * row; }

  const int64_t* work_;
  int64_t rows_, step_;
};

// Runs body(first, last, thread) over the rows of a sparse matrix.
template <class Body>
void for_sparse_rows(const Context& context, const CsrView& matrix, int64_t entries_per_chunk,
                     const Body& body) {
  const RowChunks chunks(matrix.indptr, matrix.rows, entries_per_chunk);
  parallel_for(context, chunks.count(), [&](int64_t chunk, int thread) {
    const int64_t first = chunks.first_row(chunk), last = chunks.first_row(chunk + 1);
    if (first < last) body(first, last, thread);
  });
}

// Returns the rows per chunk, by `width` only, so reductions do not depend on the thread count.
inline int64_t get_dense_chunk_size(int64_t width) { return 1 + 32768 / (width + 4); }

// Runs body(first, last) over the rows of a dense matrix.
template <class Body>
void for_dense_rows(const Context& context, int64_t rows, int64_t width, const Body& body) {
  const int64_t step = get_dense_chunk_size(width);
  parallel_for(context, ceil_div(rows, step),
               [&](int64_t chunk, int) { body(chunk * step, std::min(rows, (chunk + 1) * step)); });
}

}  // namespace subpool
