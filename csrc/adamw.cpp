#include <cmath>

#include "arithmetic.h"

namespace subpool {

template <class T>
void adamw(const Context& context, const std::vector<AdamWState<T>>& parameters,
           AdamWConfig config) {
  for (const AdamWState<T>& parameter : parameters) {
    const double steps = ++*parameter.steps.data;
    const T step_size = config.lr / (1 - std::pow(config.beta1, steps));
    const T scale = 1 / std::sqrt(1 - std::pow(config.beta2, steps));
    const T decay = 1 - config.lr * config.weight_decay, eps = config.eps;
    const T beta2 = config.beta2, weight1 = 1 - config.beta1, weight2 = 1 - config.beta2;
    for_dense_rows(context, parameter.values.size(), 0, [=](int64_t first, int64_t last) {
      T *values = parameter.values.data, *exp_avg = parameter.exp_avg.data;
      T *exp_avg_sq = parameter.exp_avg_sq.data, penalty = parameter.penalty;
      const T* gradient = parameter.gradient.data;
#pragma omp simd
      for (int64_t i = first; i < last; ++i) {
        const T g = gradient[i] + penalty * values[i];
        exp_avg[i] += weight1 * (g - exp_avg[i]);
        exp_avg_sq[i] = beta2 * exp_avg_sq[i] + weight2 * g * g;
        values[i] =
            decay * values[i] - step_size * exp_avg[i] / (scale * std::sqrt(exp_avg_sq[i]) + eps);
      }
    });
  }
}

template void adamw(const Context&, const std::vector<AdamWState<float>>&, AdamWConfig);
template void adamw(const Context&, const std::vector<AdamWState<double>>&, AdamWConfig);

}  // namespace subpool
