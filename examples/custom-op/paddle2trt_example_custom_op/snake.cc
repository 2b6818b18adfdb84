// snake(x) = x + sin(frequency * x)^2 / frequency
#include <cmath>
#include <vector>

#include "paddle/extension.h"

std::vector<paddle::Tensor> Snake(const paddle::Tensor& x, float frequency) {
  auto out = paddle::empty_like(x);
  const float* from = x.data<float>();
  float* to = out.data<float>();
  for (int64_t i = 0; i < x.numel(); ++i) {
    const float wave = std::sin(frequency * from[i]);
    to[i] = from[i] + wave * wave / frequency;
  }
  return {out};
}

PD_BUILD_OP(snake)
    .Inputs({"X"})
    .Outputs({"Out"})
    .Attrs({"frequency: float"})
    .SetKernelFn(PD_KERNEL(Snake));
