// The Python bindings. Only this file and casters.h depend on Python.
#include <numeric>

#include "casters.h"

namespace py = pybind11;

namespace subpool {
namespace {

template <class T>
std::span<const T> as_span(In<T> vector) {
  return {vector.data, size_t(vector.rows)};
}

template <class Function>
void define(py::module_& module, const char* name, Function function) {
  module.def(name, function, py::call_guard<py::gil_scoped_release>());
}

template <class Id>
void define_for_ids(py::module_& module) {
  define(
      module, "build_adjacency",
      [](Context context, In<Id> src, In<Id> dst, int64_t node_count, bool symmetric, bool loops) {
        return build_adjacency(context, as_span(src), as_span(dst), node_count, symmetric, loops);
      });
  define(module, "locate_entries",
         [](Context context, CsrView matrix, In<Id> rows, In<Id> columns, Out<int64_t> indices) {
           locate_entries(context, matrix, as_span(rows), columns.data, indices.data);
         });
}

template <class T>
void define_for_floats(py::module_& module) {
  define(module, "find_nonzeros", find_nonzeros<T>);
  define(module, "equals_sparse", equals_sparse<T>);
  define(module, "spmm",
         [](Context context, CsrView matrix, In<T> entries, In<T> rows, In<T> columns, In<T> x,
            Out<T> out) {
           spmm<T>(context, matrix, {entries.data, rows.data, columns.data}, x, out);
         });
  define(module, "bitmap_spmm",
         [](Context context, In<uint64_t> words, In<T> rows, In<T> columns, In<T> x, Out<T> out) {
           bitmap_spmm<T>(context, words, {nullptr, rows.data, columns.data}, x, out);
         });
  define(module, "sliced_spmm",
         [](Context context, CsrView slices, In<T> rows, In<T> columns, In<T> x, Out<T> out) {
           sliced_spmm<T>(context, slices, {nullptr, rows.data, columns.data}, x, out);
         });
  define(module, "layers", Layers<T>::forward);
  define(module, "layers_backward", Layers<T>::backward);
  define(module, "cross_entropy", cross_entropy<T>);
  define(module, "adamw", adamw<T>);
  define(module, "segment_max", SegmentMax<T>::forward);
  define(module, "sliced_segment_max", SegmentMax<T>::sliced);
  define(module, "segment_max_backward", SegmentMax<T>::backward);
  define(module, "attention",
         [](Context context, CsrView matrix, T slope, In<T> x, In<T> dst_scores, In<T> src_scores,
            Out<T> out, Out<T> jacobian, Out<T> maxima, Out<T> sums) {
           Attention<T>::forward(context, matrix, {x, dst_scores, src_scores, slope}, out, jacobian,
                                 maxima, sums);
         });
  define(module, "attention_backward",
         [](Context context, CsrView transposed, T slope, In<T> x, In<T> dst_scores,
            In<T> src_scores, In<T> out, In<T> jacobian, In<T> log_sums, In<T> grad, Out<T> grad_x,
            Out<T> grad_dst, Out<T> grad_src) {
           Attention<T>::backward(context, transposed, {x, dst_scores, src_scores, slope}, out,
                                  jacobian, log_sums, grad, grad_x, grad_dst, grad_src);
         });
  define(module, "gatv2_scores", EdgeHeads<T>::gatv2_scores);
  define(module, "gatv2_scores_backward", EdgeHeads<T>::gatv2_scores_backward);
  define(module, "multihead_spmm", EdgeHeads<T>::spmm);
  define(module, "multihead_sddmm", EdgeHeads<T>::sddmm);
  define(module, "edge_softmax", EdgeHeads<T>::softmax);
  define(module, "edge_softmax_backward", EdgeHeads<T>::softmax_backward);
  define(module, "apply_mask", apply_mask<T>);
}

// Returns the supported instruction sets, fastest first. The features match CMakeLists.txt.
std::vector<std::string> get_instruction_sets() {
  std::vector<std::string> names;
#ifdef __x86_64__
#define HAS(feature) __builtin_cpu_supports(feature)
  const bool avx2 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("popcnt");
  if (avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") &&
      HAS("avx512vbmi2") && HAS("avx512vpopcntdq")) {
    names.push_back("avx512");
  }
  if (avx2) names.push_back("avx2");
#endif
  names.push_back("baseline");
  return names;
}

void define_all(py::module_& module) {
  // Python formats the message, so the exception carries only the estimated entry count.
  py::register_local_exception_translator([](std::exception_ptr exception) {
    try {
      std::rethrow_exception(exception);
    } catch (const TooLargeError& error) {
      PyErr_SetObject(PyExc_OverflowError, py::int_(error.estimated_entries).ptr());
    }
  });
  module.def("get_instruction_sets", get_instruction_sets);
  module.def("free_idle_blocks", free_idle_blocks);
  module.def("allocate", [](const std::vector<py::ssize_t>& shape, const py::dtype& type) {
    void* block =
        allocate(std::accumulate(shape.begin(), shape.end(), type.itemsize(), std::multiplies()));
    return py::array(type, shape, block, py::capsule(block, deallocate));
  });

  define_for_ids<int64_t>(module);
  define_for_ids<int32_t>(module);
  define(module, "sample_khop", sample_khop);
  define(module, "sample_random_walks", sample_random_walks);
  define(
      module, "draw_mask",
      [](Context, Out<uint64_t> state, int64_t used_count, double probability, Out<uint8_t> mask) {
        return draw_mask(state.data, used_count, probability, {mask.data, size_t(mask.size())});
      });
  define(module, "build_bitmap", build_bitmap);
  define(module, "build_slices", build_slices);
  define(module, "symmetrize", symmetrize);
  define(module, "transpose", [](Context context, CsrView matrix, Out<int64_t> permutation) {
    return transpose(context, matrix, permutation.data);
  });
  define(module, "select_rows", [](Context context, CsrView matrix, In<int64_t> rows) {
    return select_rows(context, matrix, as_span(rows));
  });
  define(module, "sample_rows",
         [](Context context, CsrView matrix, In<int64_t> rows, int64_t sample_size, uint64_t seed,
            Out<double> weights) {
           return sample_rows(context, matrix, as_span(rows), sample_size, seed, weights.data);
         });
  define(module, "compact_columns",
         [](Context context, CsrView matrix, Out<int32_t> indices, Out<int64_t> column_ids) {
           return compact_columns(context, matrix, indices.data, column_ids.data);
         });
  define_for_floats<float>(module);
  define_for_floats<double>(module);
}

}  // namespace
}  // namespace subpool

PYBIND11_MODULE(MODULE_NAME, module) { subpool::define_all(module); }
