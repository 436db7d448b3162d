// Python's way into the core and the engine.
#include "cpu/core.h"
#include "cpu/engine/plan.h"
#include "cpu/kernel.h"

namespace uwk {

using conv::arranged_shape, conv::arrange_weights, conv::arrange_and_convolve,
    conv::collect_gradient;
using conv::convolve, conv::convolve_and_fire, conv::relative_cost, conv::tiling;
using denoiser::denoise, neuron::fire, neuron::fire_backward;
using dense::depthwise_conv_gradient, dense::direct_conv, dense::encode;
UWK_KERNEL(arranged_shape);
UWK_KERNEL(arrange_weights);
UWK_KERNEL(arrange_and_convolve);
UWK_KERNEL(collect_gradient);
UWK_KERNEL(convolve);
UWK_KERNEL(convolve_and_fire);
UWK_KERNEL(relative_cost);
UWK_KERNEL(tiling);
UWK_KERNEL(encode);
UWK_KERNEL(direct_conv);
UWK_KERNEL(depthwise_conv_gradient);
UWK_KERNEL(denoise);
UWK_KERNEL(fire);
UWK_KERNEL(fire_backward);

i64 rows_groups(conv::GeometryValues shape) {
  return conv::rows_geometry(conv::Geometry::from(shape)).groups;
}
UWK_KERNEL(rows_groups);

// `bias` is [1, C], and `out` is contiguous.
void depthwise_conv(In x, In weights, In bias, i64 padding, View<float> out) {
  prefer_huge_pages(out);
  dense::depthwise_conv(x, weights, padding, 0,
                        {out.data, nullptr, 0, out.size[3], out.numel(), {}, bias, nullptr});
}
UWK_KERNEL(depthwise_conv);

namespace engine {

// Weights and layers borrow their tensors, which Python must keep alive.
void define_classes(pybind11::module_& module) {
  namespace py = pybind11;
  using Integers = View<const std::int8_t>;
  const py::module_local local;  // each instruction set has classes of these names
  py::class_<Weights, std::shared_ptr<Weights>>(module, "Weights", local)
      .def(py::init([](conv::GeometryValues shape, In floats, Integers integers) {
        return std::make_shared<Weights>(shape, floats.data, integers.data);
      }));
  py::class_<Layer>(module, "Layer", local)
      .def(py::init([](std::shared_ptr<Weights> weights, In scale, In shift,
                       std::optional<RuleValues> rule,
                       In thresholds) { return Layer{weights, scale, shift, rule, thresholds}; }));
  py::class_<Maps>(module, "Maps", local)
      .def_property_readonly("shape", &Maps::shape)
      .def_readonly("is_packed", &Maps::is_packed);
  py::class_<Plan>(module, "Plan", local)
      .def(py::init<i64, bool>())
      .def("input", &Plan::input)
      .def("encode", &Plan::encode)
      .def("convolve", &Plan::convolve)
      .def("multiply", &Plan::multiply)
      .def("fire", &Plan::fire)
      .def("fire_floats", &Plan::fire_floats)
      .def("pointwise", &Plan::pointwise)
      .def("unpack", &Plan::unpack)
      .def("select_step", &Plan::select_step)
      .def("stack_steps", &Plan::stack_steps)
      .def("denoise", &Plan::denoise)
      .def("max_pool", &Plan::max_pool)
      .def("upsample", &Plan::upsample)
      .def("digits", &Plan::digits)
      .def("sum_steps", &Plan::sum_steps)
      .def("regroup", &Plan::regroup)
      .def("split", &Plan::split)
      .def("join", &Plan::join)
      .def("output", &Plan::output)
      .def("finish", &Plan::finish)
      .def("run", &Plan::run, py::call_guard<py::gil_scoped_release>());
}

[[maybe_unused]] static const auto& entry = registry.emplace_back(define_classes);

}  // namespace engine
}  // namespace uwk
