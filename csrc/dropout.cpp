// Reproduces, with SIMD, the masks that torch draws serially from its Mersenne Twister (Matsumoto
// and Nishimura, 1998).
#include <cmath>
#include <cstring>

#include "arithmetic.h"

namespace subpool {
namespace {

constexpr int kWords = 624, kLag = 397;

// Extends the sequence by kWords words, of which it reads the last kWords.
void twist(uint32_t* words) {
  // A word depends on none that is closer than kWords - kLag.
#pragma omp simd safelen(64)
  for (int i = 0; i < kWords; ++i) {
    const uint32_t joined = (words[i] & 0x80000000) | (words[i + 1] & 0x7fffffff);
    words[i + kWords] = words[i + kLag] ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0df);
  }
}

uint32_t temper(uint32_t word) {
  word ^= word >> 11;
  word ^= (word << 7) & 0x9d2c5680;
  word ^= (word << 15) & 0xefc60000;
  return word ^ (word >> 18);
}

// Sets mask[i] = draw i < bound. A draw is the low 53 bits of two words, high word first.
void compare_draws(const uint32_t* words, int count, int64_t bound, uint8_t* __restrict mask) {
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const int32_t high = temper(words[2 * i]) & 0x1fffff, bound_high = bound >> 32;
    mask[i] =
        (high < bound_high) | ((high == bound_high) & (temper(words[2 * i + 1]) < uint32_t(bound)));
  }
}

}  // namespace

int64_t draw_mask(uint64_t* state, int64_t used_count, double probability,
                  std::span<uint8_t> mask) {
  constexpr int kBlocks = 8;
  alignas(64) uint32_t words[(kBlocks + 1) * kWords];
  std::copy_n(state, kWords, words);
  const int64_t bound = std::ceil(std::ldexp(probability, 53));
  while (!mask.empty()) {
    const int count = std::min<size_t>(mask.size(), kBlocks * kWords / 2);
    const int blocks = (used_count + 2 * count - 1) / kWords;
    for (int block = 0; block < blocks; ++block) twist(words + block * kWords);
    compare_draws(words + used_count, count, bound, mask.data());
    std::memmove(words, words + blocks * kWords, kWords * sizeof *words);
    used_count += 2 * count - blocks * kWords;
    mask = mask.subspan(count);
  }
  std::copy_n(words, kWords, state);
  return used_count;
}

template <class T>
void apply_mask(const Context& context, Dense<const uint8_t> mask, T scale, Dense<const T> x,
                Dense<T> out) {
  for_dense_rows(context, x.rows, x.width, [&](int64_t first, int64_t last) {
    const uint8_t* keep_mask = mask[first];
    const T *values = x[first], factor = scale;
    T* results = out[first];
    const int64_t count = (last - first) * x.width;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) results[i] = values[i] * (keep_mask[i] ? factor : 0);
  });
}

template void apply_mask(const Context&, Dense<const uint8_t>, float, Dense<const float>,
                         Dense<float>);
template void apply_mask(const Context&, Dense<const uint8_t>, double, Dense<const double>,
                         Dense<double>);

}  // namespace subpool
