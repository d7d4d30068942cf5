// What the parts of the extension module tutti._core share. It uses libtutti's public API and nothing else.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <functional>
#include <tutti/tutti.hpp>

namespace tutti::python {

namespace nb = nanobind;

void define_communicator(nb::module_& module);
void define_ledger(nb::module_& module);
void define_stragglers(nb::module_& module);

/// An instance of the class in tutti.errors that belongs to the error's kind.
nb::object to_python(const Error& error);
/// A tutti.Ledger of what `source` gives now. As a context manager, it asks again.
nb::object make_ledger(std::function<Ledger()> source);

/// str(object), in the bytes that the operating system would get for it.
inline std::string text_of(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(nb::str(object).attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

/// Lets other Python threads run while this one blocks.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // Before 3.14, an exiting Python ends a daemon thread here by unwinding it, which would abort the process.
      while (true) pause();
    }
  }

 private:
  PyThreadState* thread_;
};

template <class Action>
auto without_gil(const Action& action) {
  const WithoutGil unlocked;
  return action();
}

}  // namespace tutti::python
