// The precompiled header: the parts of <torch/torch.h> that autograd code uses.
#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/library.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <cmath>
#include <iostream>

#include "registration.h"

// Never called. It instantiates the templates that every cell needs, so that no cell has to.
namespace gradsmith {

struct Sample : torch::autograd::Function<Sample> {
  static at::Tensor forward(torch::autograd::AutogradContext* ctx, const at::Tensor& x, double c,
                            int64_t n, const std::optional<at::Tensor>& y) {
    ctx->save_for_backward({x});
    ctx->saved_data["c"] = c;
    ctx->saved_data["n"] = n;
    return x * c;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 torch::autograd::variable_list grads) {
    auto x = ctx->get_saved_variables()[0];
    return {grads[0] * ctx->saved_data["c"].toDouble(), at::Tensor(), at::Tensor(), at::Tensor()};
  }
};

inline at::Tensor sample(const at::Tensor& x, double c, int64_t n,
                         const std::optional<at::Tensor>& y) {
  return Sample::apply(x, c, n, y);
}

template <class... Arguments>
at::Tensor some_kernel(const at::Tensor& x, Arguments...) {
  return x;
}

template <class... Arguments>
void define_with(torch::Library& m) {
  at::Tensor (*kernel)(const at::Tensor&, Arguments...) = &some_kernel<Arguments...>;
  m.def("sample", kernel);
  m.impl("sample", kernel);
}

inline void define_sample(torch::Library& m) {
  define_with<>(m);
  define_with<double>(m);
  define_with<int64_t>(m);
  define_with<const at::Tensor&>(m);
  m.def("sample(Tensor x, float c, int n, Tensor? y) -> Tensor", &sample);
  m.impl("sample", &sample);
}

} // namespace gradsmith
