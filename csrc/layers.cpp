#include <numeric>

#include "activation.h"
#include "gemm.h"

namespace subpool {
namespace {

// Rows per block: this many rows of a packed right operand fit in the L1 cache.
constexpr int64_t kBlockRows = 72;

template <class T>
Operand<T> get_weight(const Layer<T>& layer) {
  const auto stored = Operand<T>::from_dense(layer.weight);
  return layer.is_transposed ? stored.transposed() : stored;
}

template <class T>
PackedOperand<T> pack(Operand<T> x) {
  PackedOperand<T> result(x.rows, x.width);
  result.fill(x);
  return result;
}

// A buffer for one block of any layer's x.
template <class T>
class Scratch {
 public:
  explicit Scratch(const std::vector<Layer<T>>& layers) {
    int64_t max_width = 0;
    for (const Layer<T>& layer : layers) max_width = std::max(max_width, layer.x.width);
    values_ = allocate_array<T>(kBlockRows * max_width);
  }

  Dense<T> view_like(Dense<T> block) const { return {values_.get(), block.rows, block.width}; }

 private:
  PooledArray<T> values_;
};

// Splits rows into tasks by shape only, so that reductions do not depend on the thread count.
struct RowPartition {
  int64_t rows, count;

  RowPartition(int64_t rows, int64_t max_count)
      : rows(rows), count(std::clamp<int64_t>(rows / (12 * kBlockRows) * 2, 1, max_count)) {}

  // Calls body(first row, rows).
  template <class Body>
  void for_blocks(int64_t task, const Body& body) const {
    const int64_t last = rows * (task + 1) / count;
    for (int64_t first = rows * task / count; first < last; first += kBlockRows)
      body(first, std::min(kBlockRows, last - first));
  }
};

// Each task's sums for one layer's gradients.
template <class T>
class PartialSums {
 public:
  PartialSums(const Layer<T>& layer, int64_t tasks)
      : layer_(layer),
        weight_rows_(layer.grad_weight ? layer.x.width : 0),
        weight_width_(get_padded_width<T>(get_weight(layer).width)),
        size_(weight_rows_ * weight_width_ + 3 * get_padded_width<T>(layer.x.width)),
        tasks_(tasks),
        values_(allocate_array<T>(tasks * size_)) {}

  void clear(int64_t task) const { std::fill_n(get_sums(task), size_, 0); }
  Dense<T> get_weight_sums(int64_t task) const {
    return {get_sums(task), weight_rows_, weight_width_};
  }
  Dense<T> get_activation_sums(int64_t task) const {
    return {get_weight_sums(task)[weight_rows_], 3, get_padded_width<T>(layer_.x.width)};
  }

  void write_gradients() const {
    T* __restrict const total = get_sums(0);
    for (int64_t task = 1; task < tasks_; ++task) {
      const T* part = get_sums(task);
      for (int64_t i = 0; i < size_; ++i) total[i] += part[i];
    }
    const Dense<T> rows = get_activation_sums(0), weight = get_weight_sums(0);
    const int64_t width = layer_.x.width;
    if (layer_.grad_bias) std::copy_n(rows[0], width, layer_.grad_bias.data);
    if (layer_.grad_slope) *layer_.grad_slope.data = std::accumulate(rows[1], rows[1] + width, 0.0);
    const Operand<T> layout = get_weight(layer_);
    for (int64_t row = 0; row < weight_rows_; ++row) {
      T* const out = layer_.grad_weight.data + row * layout.row_stride;
      for (int64_t i = 0; i < layout.width; ++i) out[i * layout.column_stride] = weight[row][i];
    }
  }

 private:
  T* get_sums(int64_t task) const { return values_.get() + task * size_; }

  const Layer<T>& layer_;
  int64_t weight_rows_, weight_width_, size_, tasks_;
  PooledArray<T> values_;
};

// Returns the block that the layer's weight multiplies: x after the activation, if there is one.
template <class T>
Operand<T> get_input(const Layer<T>& layer, int64_t first, int64_t rows,
                     const Scratch<T>& scratch) {
  const Dense<T> x = layer.x.block(first, rows);
  if (!layer.activation) return Operand<T>::from_dense(x);
  activate<T>(*layer.activation, layer.x, first, scratch.view_like(x));
  return Operand<T>::from_dense(scratch.view_like(x));
}

}  // namespace

template <class T>
void Layers<T>::forward(const Context& context, const std::vector<Layer<T>>& layers, Dense<T> out) {
  std::vector<PackedOperand<T>> weights;
  for (const Layer<T>& layer : layers) weights.push_back(pack(get_weight(layer)));
  const RowPartition tasks(out.rows, 1024);
  parallel_for(context, tasks.count, [&](int64_t task, int) {
    const Scratch<T> scratch(layers);
    PrefetchQueue queue;
    tasks.for_blocks(task, [&](int64_t first, int64_t rows) {
      queue.clear();
      queue.push_next(out.block(first, rows));
      for (const Layer<T>& layer : layers) queue.push_next(layer.x.block(first, rows));
      for (size_t i = 0; i < layers.size(); ++i) {
        const Layer<T>& layer = layers[i];
        const Dense<T> result = (i + 1 < layers.size() ? layers[i + 1].x : out).block(first, rows);
        if (layer.weight) {
          multiply<false>(get_input(layer, first, rows, scratch), weights[i], result, queue);
        } else {
          activate<T>(*layer.activation, layer.x, first, result);
        }
      }
    });
  });
}

template <class T>
void Layers<T>::backward(const Context& context, const std::vector<Layer<T>>& layers,
                         Dense<const T> grad, Dense<T> grad_x) {
  const RowPartition tasks(grad.rows, 64);
  const auto needs_grad_x = [&](size_t i) { return i || grad_x || layers[i].activation; };
  std::vector<PackedOperand<T>> transposes;
  std::vector<PartialSums<T>> sums;
  for (size_t i = 0; i < layers.size(); ++i) {
    transposes.push_back(pack(needs_grad_x(i) ? get_weight(layers[i]).transposed() : Operand<T>{}));
    sums.emplace_back(layers[i], tasks.count);
  }
  parallel_for(context, tasks.count, [&](int64_t task, int) {
    const Scratch<T> scratches[2] = {Scratch<T>(layers), Scratch<T>(layers)};
    PrefetchQueue queue;
    std::vector<PackedOperand<T>> grads;
    for (size_t i = 0; i < layers.size(); ++i) {
      grads.emplace_back(kBlockRows, get_weight(layers[i]).width);
      sums[i].clear(task);
    }
    tasks.for_blocks(task, [&](int64_t first, int64_t rows) {
      Dense<const T> g = grad.block(first, rows);
      queue.clear();
      if (grad_x && grad_x.data != layers[0].x.data) queue.push_next(grad_x.block(first, rows));
      for (const Layer<T>& layer : layers) queue.push_next(layer.x.block(first, rows));
      queue.push_next(g);
      for (size_t i = layers.size(); i-- > 0;) {
        const Layer<T>& layer = layers[i];
        const Scratch<T>& scratch = scratches[i % 2];
        const Dense<T> x = layer.x.block(first, rows);
        const Dense<T> grad_in = !i && grad_x ? grad_x.block(first, rows) : scratch.view_like(x);
        if (layer.grad_weight) {
          grads[i].fill(Operand<T>::from_dense(g));
          multiply<true>(get_input(layer, first, rows, scratch).transposed(), grads[i],
                         sums[i].get_weight_sums(task), queue);
        }
        if (layer.weight && needs_grad_x(i)) {
          const Dense<T> product = layer.activation ? scratch.view_like(x) : grad_in;
          multiply<false>(Operand<T>::from_dense(g), transposes[i], product, queue);
          g = product;
        }
        if (layer.activation) {
          activate_backward<T>(*layer.activation, layer.x, first, g, grad_in,
                               sums[i].get_activation_sums(task));
        }
        g = grad_in;
      }
    });
  });
  for (const PartialSums<T>& layer : sums) layer.write_gradients();
}

template struct Layers<float>;
template struct Layers<double>;

}  // namespace subpool
