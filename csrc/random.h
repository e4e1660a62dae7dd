// SplitMix64 (Steele, Lea and Flood, 2014), with one stream per node.
#pragma once

#include <cstdint>
#include <cstring>

namespace subpool {

// Draws depend only on the seed and the node, not on the thread that makes them.
class RandomStream {
 public:
  RandomStream(uint64_t seed, int64_t node) : state_(mix(mix(seed + kGamma) + node)) {}

  uint64_t next() { return mix(state_ += kGamma); }

  // Writes `count` draws of 32 bits, and up to 15 more: whole vectors need no remainder loop.
  void fill(uint32_t* draws, int count) {
    for (int first = 0; first < count; first += 16) {
      uint64_t batch[8];
#pragma omp simd
      for (uint64_t i = 0; i < 8; ++i) batch[i] = mix(state_ + (i + 1) * kGamma);
      state_ += 8 * kGamma;
      std::memcpy(draws + first, batch, sizeof batch);
    }
  }

  // Maps 32 random bits to [0, bound).
  static int64_t to_range(uint32_t bits, int64_t bound) { return (bits * uint64_t(bound)) >> 32; }

 private:
  static constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;

  static uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  uint64_t state_;
};

}  // namespace subpool
