#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "extension.hpp"

namespace tutti::python {
namespace {

/// tutti.Ledger: one reading, or what was added since `open()`.
class Book {
 public:
  explicit Book(std::function<Ledger()> source) : source_(std::move(source)), reading_(source_()) {}

  Ledger entries() const { return open_ ? difference(source_(), reading_) : reading_; }

  void open() {
    reading_ = source_();
    open_ = true;
  }

  void close() {
    reading_ = entries();
    open_ = false;
  }

 private:
  std::function<Ledger()> source_;
  Ledger reading_;
  bool open_ = false;
};

Traffic operator+(Traffic left, Traffic right) {
  return {left.bytes_sent + right.bytes_sent, left.bytes_received + right.bytes_received};
}

LedgerEntry total(const LedgerEntry& entry) { return entry; }

LedgerEntry total(const Book& book) {
  LedgerEntry sum;
  for (const LedgerEntry& entry : book.entries()) {
    sum.calls += entry.calls;
    sum.steps += entry.steps;
    sum.within_host = sum.within_host + entry.within_host;
    sum.between_hosts = sum.between_hosts + entry.between_hosts;
    sum.time += entry.time;
    sum.blocked += entry.blocked;
  }
  return sum;
}

Traffic traffic(const LedgerEntry& entry) { return entry.within_host + entry.between_hosts; }

double hidden(const LedgerEntry& entry) {
  return entry.time.count() > 0 ? std::max(0.0, 1 - entry.blocked / entry.time) : 0;
}

template <class T>
nb::class_<T> define_totals(nb::module_& module, const char* name) {
  return nb::class_<T>(module, name)
      .def_prop_ro("calls", [](const T& self) { return total(self).calls; })
      .def_prop_ro("steps", [](const T& self) { return total(self).steps; })
      .def_prop_ro("bytes_sent", [](const T& self) { return traffic(total(self)).bytes_sent; })
      .def_prop_ro("bytes_received", [](const T& self) { return traffic(total(self)).bytes_received; })
      .def_prop_ro("within_host", [](const T& self) { return total(self).within_host; })
      .def_prop_ro("between_hosts", [](const T& self) { return total(self).between_hosts; })
      .def_prop_ro("seconds", [](const T& self) { return total(self).time.count(); })
      .def_prop_ro("blocked_seconds", [](const T& self) { return total(self).blocked.count(); })
      .def_prop_ro("hidden", [](const T& self) { return hidden(total(self)); });
}

Book only(const Book& book, std::string_view collective) {
  bool known = false;
  for (int index = 0; index < kCollectives; ++index) known |= name(static_cast<Collective>(index)) == collective;
  if (!known) throw nb::key_error(std::string(collective).c_str());
  Ledger entries = book.entries();
  std::erase_if(entries, [&](const LedgerEntry& entry) { return name(entry.collective) != collective; });
  return Book([entries] { return entries; });
}

}  // namespace

nb::object make_ledger(std::function<Ledger()> source) { return nb::cast(Book(std::move(source))); }

void define_ledger(nb::module_& module) {
  nb::class_<Traffic>(module, "Traffic")
      .def_ro("bytes_sent", &Traffic::bytes_sent)
      .def_ro("bytes_received", &Traffic::bytes_received);
  define_totals<LedgerEntry>(module, "LedgerEntry")
      .def_prop_ro("collective", [](const LedgerEntry& entry) { return name(entry.collective); })
      .def_ro("algorithm", &LedgerEntry::algorithm)
      .def("__repr__", [](const LedgerEntry& entry) { return to_string({entry}); });
  define_totals<Book>(module, "Ledger")
      .def_prop_ro("entries", &Book::entries, nb::rv_policy::move)
      .def("__getitem__", only)
      .def("__repr__", [](const Book& book) { return to_string(book.entries()); })
      .def("__enter__",
           [](Book& book) {
             book.open();
             return nb::find(book);
           })
      .def("__exit__", [](Book& book, const nb::args& /*exception*/) { book.close(); });

  module.def("ledger", [] { return Book([] { return without_gil(process_ledger); }); });
  module.def("_ledger_of",
             [](const nb::callable& read) { return Book([read] { return nb::cast<Book>(read()).entries(); }); });
}

}  // namespace tutti::python
