#include <nanobind/stl/vector.h>

#include <tutti/stragglers.hpp>

#include "extension.hpp"

namespace tutti::python {
namespace {

// Names come from other ranks, so they need not be UTF-8.
template <std::string Straggler::* Field>
nb::object text(const Straggler& straggler) {
  return nb::bytes((straggler.*Field).data(), (straggler.*Field).size()).attr("decode")("utf-8", "replace");
}

}  // namespace

void define_stragglers(nb::module_& module) {
  nb::class_<Straggler>(module, "Straggler")
      .def_ro("rank", &Straggler::rank)
      .def_ro("job_rank", &Straggler::job_rank)
      .def_prop_ro("host", text<&Straggler::host>)
      .def_prop_ro("cause", [](const Straggler& self) { return name(self.cause); })
      .def_ro("share", &Straggler::share)
      .def_prop_ro("window_seconds", [](const Straggler& self) { return self.window.count(); })
      .def_prop_ro("group", text<&Straggler::group>)
      .def_prop_ro("description", text<&Straggler::description>)
      .def("__repr__", text<&Straggler::description>);
  module.def("stragglers", process_stragglers, nb::call_guard<WithoutGil>());
}

}  // namespace tutti::python
