#include "memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <mutex>
#include <vector>

namespace subpool {
namespace {

constexpr size_t kCacheLineBytes = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20;
// The pool frees its oldest idle blocks beyond either limit.
constexpr size_t kMaxIdleBytes = size_t{1} << 30;
constexpr size_t kMaxIdleBlocks = 48;
// Smaller blocks are not pooled: malloc reuses them, and they would evict the large ones.
constexpr size_t kMinIdleBytes = size_t{1} << 16;

// Stored immediately before each pooled block.
struct Header {
  void* allocation;
  size_t bytes;
};

Header& get_header(void* block) { return static_cast<Header*>(block)[-1]; }

struct MemoryPool {
  std::mutex mutex;
  std::vector<void*> idle;  // oldest first
  size_t idle_bytes = 0;

  void trim(size_t max_bytes) {
    while (idle_bytes > max_bytes || idle.size() > kMaxIdleBlocks) {
      idle_bytes -= get_header(idle.front()).bytes;
      std::free(get_header(idle.front()).allocation);
      idle.erase(idle.begin());
    }
  }
};

// Never destroyed, because tensors may deallocate their blocks during interpreter shutdown.
MemoryPool& get_pool() {
  static MemoryPool* const instance = [] {
    // A forked child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { get_pool().mutex.unlock(); };
    pthread_atfork([] { get_pool().mutex.lock(); }, unlock, unlock);
    return new MemoryPool;
  }();
  return *instance;
}

// Eight sizes per doubling, so that tensors of nearly the same size share blocks.
size_t round_to_size_class(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return bytes + !bytes;  // slack would hide overruns
#else
  const size_t step = std::max(kCacheLineBytes, std::bit_floor(bytes) / 8);
  return (bytes / step + 1) * step;
#endif
}

}  // namespace

void* allocate_unpooled(size_t bytes) {
  void* block = std::malloc(bytes + !bytes);
  if (!block) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (bytes >= 2 * kHugePageBytes) {
    const size_t skip = -reinterpret_cast<uintptr_t>(block) % kHugePageBytes;
    madvise(static_cast<char*>(block) + skip, (bytes - skip) / kHugePageBytes * kHugePageBytes,
            MADV_HUGEPAGE);
  }
#endif
  return block;
}

void* allocate(size_t bytes) {
  bytes = round_to_size_class(bytes);
  if (bytes >= kMinIdleBytes) {
    MemoryPool& pool = get_pool();
    const std::lock_guard lock(pool.mutex);
    // Search the newest first, which is the most likely to be cached.
    for (size_t i = pool.idle.size(); i-- > 0;) {
      void* block = pool.idle[i];
      if (get_header(block).bytes != bytes) continue;
      pool.idle.erase(pool.idle.begin() + i);
      pool.idle_bytes -= bytes;
      return block;
    }
  }
  // Gathers are faster within huge pages, which must be aligned to their size.
  const size_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : kCacheLineBytes;
  const size_t padded = bytes >= kHugePageBytes
                            ? (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes
                            : bytes;
  char* allocation = static_cast<char*>(allocate_unpooled(sizeof(Header) + alignment + padded));
  char* block = allocation + sizeof(Header);
  block += -reinterpret_cast<uintptr_t>(block) % alignment;
  get_header(block) = {allocation, bytes};
  return block;
}

void deallocate(void* block) {
  if (get_header(block).bytes < kMinIdleBytes) return std::free(get_header(block).allocation);
  MemoryPool& pool = get_pool();
  const std::lock_guard lock(pool.mutex);
  pool.idle.push_back(block);
  pool.idle_bytes += get_header(block).bytes;
  pool.trim(kMaxIdleBytes);
}

void free_idle_blocks() {
  MemoryPool& pool = get_pool();
  const std::lock_guard lock(pool.mutex);
  pool.trim(0);
}

}  // namespace subpool
