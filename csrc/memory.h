// Uninitialized arrays, and a memory pool that avoids page faults for short-lived ones.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace subpool {

// Whether random access to this many bytes misses the cache often enough to justify prefetching.
inline bool exceeds_cache(size_t bytes) { return bytes > (4 << 20); }

// malloc, with huge pages for large blocks. Release the block with std::free.
void* allocate_unpooled(size_t bytes);

// Returns a cache-line aligned block, reusing an idle one of the same size class if there is one.
void* allocate(size_t bytes);
void deallocate(void* block);
void free_idle_blocks();

struct Deallocator {
  void operator()(void* block) const { deallocate(block); }
};

template <class T>
using PooledArray = std::unique_ptr<T[], Deallocator>;

template <class T>
PooledArray<T> allocate_array(int64_t count) {
  return PooledArray<T>(static_cast<T*>(allocate(count * sizeof(T))));
}

template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t size = 0)
      : data_(static_cast<T*>(allocate_unpooled(size * sizeof(T)))), size_(size) {}

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data_.get()[i]; }
  int64_t size() const { return size_; }
  T* release() { return data_.release(); }

  // A large block shrinks in place, so reserving an upper bound costs only address space.
  void shrink(int64_t size) {
    T* original = data_.release();
    void* smaller = std::realloc(original, size * sizeof(T) + 1);
    data_.reset(smaller ? static_cast<T*>(smaller) : original);
    size_ = size;
  }

 private:
  struct Free {
    void operator()(T* block) const { std::free(block); }
  };
  std::unique_ptr<T, Free> data_;
  int64_t size_;
};

}  // namespace subpool
