// Packs byte flags into bits, and expands bits into their indices.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "memory.h"

namespace subpool {

// How many elements `append_bits`, and so `NodeSet::drain`, may write past the returned end.
constexpr int64_t kWritePadding = 64;

// Appends base + b for each set bit b. Writing in fixed batches avoids a branch per bit.
template <class Node>
Node* append_bits(uint64_t bits, int32_t base, Node* out) {
  Node* const end = out + std::popcount(bits);
#ifdef __AVX512VBMI2__
  const __m512i byte_numbers = _mm512_set_epi64(
      0x3f3e3d3c3b3a3938, 0x3736353433323130, 0x2f2e2d2c2b2a2928, 0x2726252423222120,
      0x1f1e1d1c1b1a1918, 0x1716151413121110, 0x0f0e0d0c0b0a0908, 0x0706050403020100);
  __m512i positions = _mm512_mask_compress_epi8(byte_numbers, bits, byte_numbers);
  do {
    __m128i batch;
    std::memcpy(&batch, &positions, sizeof batch);
    if constexpr (sizeof(Node) == 4) {
      const __m512i nodes = _mm512_maskz_cvtepu8_epi32(0xffff, batch);
      _mm512_storeu_si512(out, _mm512_add_epi32(nodes, _mm512_set1_epi32(base)));
    } else {
      const __m256i nodes = _mm256_cvtepu8_epi16(batch);
      _mm256_storeu_epi16(out, _mm256_add_epi16(nodes, _mm256_set1_epi16(base)));
    }
    positions = _mm512_maskz_alignr_epi32(0xffff, positions, positions, 4);
    out += 16;
  } while (out < end);
#else
  do {
    for (int i = 0; i < 4; ++i) {
      *out++ = uint32_t(base) + std::countr_zero(bits);
      bits &= bits - 1;
    }
  } while (bits);
#endif
  return end;
}

// Not a char type, which may alias anything and so would block optimizations.
enum class Flag : uint8_t { kClear = 0, kSet = 0xff };

// Aligned, so that `pack_and_clear` touches one cache line.
class Flags {
 public:
  explicit Flags(size_t count) : size_(count), flags_(allocate_array<Flag>(count)) {
    std::fill_n(data(), count, Flag::kClear);
  }
  Flag* data() const { return flags_.get(); }
  Flag& operator[](size_t i) const { return flags_[i]; }
  size_t size() const { return size_; }

 private:
  size_t size_;
  PooledArray<Flag> flags_;
};

// Clears 64 flags, and returns them as bits.
inline uint64_t pack_and_clear(Flag* flags) {
  uint64_t bits = 0;
#if defined(__AVX512BW__)
  bits = _mm512_movepi8_mask(_mm512_loadu_si512(flags));
#elif defined(__SSE2__)
  for (int i = 0; i < 64; i += 16) {
    bits |= uint64_t(_mm_movemask_epi8(_mm_loadu_si128((const __m128i*)(flags + i)))) << i;
  }
#else
  for (int i = 0; i < 64; i += 8) {
    uint64_t bytes;
    std::memcpy(&bytes, flags + i, 8);
    bits |= ((bytes & 0x0101010101010101) * 0x0102040810204080 >> 56) << i;
  }
#endif
  std::memset(flags, 0, 64);
  return bits;
}

}  // namespace subpool
