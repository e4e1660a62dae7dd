// exp(x) for x <= 0 and log(x) for x >= 1, in forms that the compiler vectorizes.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace subpool {

inline double exp_nonpositive(double x) { return std::exp(x); }

// 2^n * exp(r) with |r| <= ln(2) / 2, and a Taylor series for r: within 2 units in the last place.
// Results under 2e-35 become 0, because arithmetic on subnormal numbers is slow.
inline float exp_nonpositive(float x) {
  constexpr float kRounder = 12582912;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  const float shifted = x * 1.44269504f + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  float series = 1.0f / 5040;
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  const float power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < -80 ? 0 : series * power;
}

inline double log_at_least_one(double x) { return std::log(x); }

// x is 2^n * m with m within a factor of sqrt(2) of 1, and log(m) is 2 atanh((m - 1) / (m + 1)).
inline float log_at_least_one(float x) {
  const uint32_t bits = std::bit_cast<uint32_t>(x);
  const int32_t n = int32_t(bits - std::bit_cast<uint32_t>(0.70710678f)) >> 23;
  const float m = std::bit_cast<float>(bits - (uint32_t(n) << 23)), s = (m - 1) / (m + 1);
  float series = 2.0f / 9;
  for (float term : {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f}) series = series * s * s + term;
  return x == x ? n * 0.693147181f + s * series : x;
}

}  // namespace subpool
