// tutti.init and what it leads to: communicators, requests and batches.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tutti/stragglers.hpp>

#include <limits>

#include "calls.hpp"

namespace tutti::python {
namespace {

using namespace nb::literals;

/// tutti.Batch.
struct LoadedBatch {
  void add(Call call, nb::handle array, nb::handle on = nb::none()) {
    const bool sends = call.collective == Collective::send;
    const nb::object none = nb::none();
    loans.push_back(std::make_shared<Loan>(sends ? borrow(call, array, none, on) : borrow(call, none, array, on)));
    if (loans.back()->stream) stream = loans.back()->stream;
    arrays.push_back(nb::borrow(array));
    batch.submit(call);
  }

  /// A copy, since another thread may add to this one once the GIL is free. Device arrays are borrowed anew: that is
  /// what makes the stream wait for whatever has written them since.
  LoadedBatch for_run(nb::handle on) const {
    LoadedBatch loaded = *this;
    if (on.is_none() && !stream) return loaded;
    LoadedBatch fresh;
    for (std::size_t index = 0; index < loaded.arrays.size(); ++index)
      fresh.add(loaded.batch.calls()[index], loaded.arrays[index], on);
    return fresh;
  }

  Batch batch;
  std::vector<nb::object> arrays;
  std::vector<std::shared_ptr<const Loan>> loans;
  std::optional<Stream> stream;
};

nb::object result_of(const Call& call, const Received& received) {
  return call.collective == Collective::recv ? nb::cast(received, nb::rv_policy::copy) : nb::none();
}

/// tutti.Communicator: a Communicator that can be closed while Python still refers to it.
class Handle : public Target {
 public:
  explicit Handle(Communicator communicator) : communicator_(std::make_shared<Communicator>(std::move(communicator))) {}
  /// Of a communicator that another binding owns. Closing this only lets go of it.
  explicit Handle(const std::shared_ptr<Communicator>& lent)
      : communicator_(lent.get(), [lent](Communicator* /*unowned*/) {}) {}
  Handle(Handle&&) = default;
  Handle& operator=(Handle&&) = delete;
  ~Handle() override { close(); }

  bool closed() const { return communicator_ == nullptr; }

  /// For what is over before the GIL is given up.
  Communicator& get() const {
    if (closed()) throw InvalidArgument("this communicator is closed");
    return *communicator_;
  }

  /// Runs `action` without the GIL, so another thread may close the communicator meanwhile.
  template <class Action>
  auto block(const Action& action) const {
    return_loans();
    get();
    auto shared = communicator_;
    const WithoutGil unlocked;
    const auto kept = std::move(shared);  // if this is the last owner, it ends the communicator without the GIL
    return action(*kept);
  }

  void close() {
    if (auto communicator = std::move(communicator_)) {
      const WithoutGil unlocked;
      if (communicator.use_count() > 1) communicator->abort("it was closed while another thread waited for a call");
      communicator.reset();
    }
    return_loans(std::numeric_limits<std::size_t>::max());
  }

  /// For a Call or a Batch.
  auto start(const auto& calls, std::optional<Stream> stream) const {
    return block([&](Communicator& group) { return stream ? group.enqueue(calls, *stream) : group.start(calls); });
  }

 private:
  Received enqueue(const Call& call, Loan&& loan) const {
    const auto kept = std::make_shared<Loan>(std::move(loan));
    const PendingCall dropped(start(call, kept->stream), kept, nb::none());
    return {.source = call.root, .tag = call.tag, .count = call.output.count};
  }

  nb::object submit(const Call& call, Loan&& loan) override {
    const Received received =
        loan.stream ? enqueue(call, std::move(loan)) : block([&](Communicator& group) { return group.submit(call); });
    return result_of(call, received);
  }

  std::shared_ptr<Communicator> communicator_;
};

/// Communicator.start.
class Starter : public Target {
 public:
  explicit Starter(Handle& handle) : handle_(handle), owner_(nb::find(handle)) {}

  nb::list start(const LoadedBatch& loaded) const {
    auto requests = handle_.start(loaded.batch, loaded.stream);
    nb::list calls;
    for (std::size_t index = 0; index < requests.size(); ++index)
      calls.append(PendingCall(std::move(requests[index]), loaded.loans[index], owner_));
    return calls;
  }

 private:
  nb::object submit(const Call& call, Loan&& loan) override {
    auto kept = std::make_shared<Loan>(std::move(loan));
    Request request = handle_.start(call, kept->stream);
    return nb::cast(PendingCall(std::move(request), std::move(kept), owner_));
  }

  Handle& handle_;
  nb::object owner_;
};

/// What Communicator.compressed gives, and its `start`.
class CompressedCalls : public Target {
 public:
  CompressedCalls(Handle& handle, Compression compression, nb::object residual)
      : handle_(handle), owner_(nb::find(handle)), compression_(compression), residual_(std::move(residual)) {}

  CompressedCalls starter() const {
    CompressedCalls calls = *this;
    calls.blocks_ = false;
    return calls;
  }

 private:
  std::span<float> borrow_residual(Loan& loan) const {
    const Buffer& residual = loan.residual.emplace(residual_, Buffer::Access::write, Stream());
    if (loan.stream || residual.on_device()) throw InvalidArgument("buffers on a GPU cannot be compressed");
    const Output& elements = residual.elements();
    if (!residual_.is_none() && elements.type != DataType::float32)
      throw InvalidArgument("the residual is " + std::string(name(elements.type)) + ", but must be float32");
    return {static_cast<float*>(elements.data), elements.count};
  }

  nb::object submit(const Call& call, Loan&& loan) override {
    auto kept = std::make_shared<Loan>(std::move(loan));
    const std::span<float> residual = borrow_residual(*kept);
    const auto calls = [&](Communicator& group) { return Compressed(group, compression_, residual); };
    if (blocks_) return result_of(call, handle_.block([&](Communicator& group) { return calls(group).submit(call); }));
    Request request = handle_.block([&](Communicator& group) { return calls(group).start(call); });
    return nb::cast(PendingCall(std::move(request), std::move(kept), owner_));
  }

  Handle& handle_;
  nb::object owner_;
  Compression compression_;
  nb::object residual_;
  bool blocks_ = true;
};

std::map<std::string, std::string> to_settings(nb::handle mapping) {
  std::map<std::string, std::string> settings;
  if (!mapping.is_none())
    for (const nb::handle key : mapping) settings[text_of(key)] = text_of(mapping[key]);
  return settings;
}

Handle init_handle(std::optional<int> rank, std::optional<int> size, const std::optional<std::string>& unique_id,
                   const std::string& name, nb::handle settings) {
  const Options options{
      .rank = rank, .size = size, .unique_id = unique_id.value_or(""), .name = name, .settings = to_settings(settings)};
  return Handle(without_gil([&] { return init(options); }));
}

Handle join_handle(const std::string& invitation, int index, nb::handle settings) {
  return Handle(without_gil([&, overrides = to_settings(settings)] { return join(invitation, index, overrides); }));
}

void define_requests(nb::module_& module) {
  nb::class_<Received>(module, "Received")
      .def_ro("source", &Received::source)
      .def_ro("tag", &Received::tag)
      .def_ro("count", &Received::count)
      .def("__repr__", [](const Received& received) {
        return nb::str("Received(source={}, tag={}, count={})").format(received.source, received.tag, received.count);
      });
  nb::class_<PendingCall>(module, "Request")
      .def("test", &PendingCall::test)
      .def("wait", &PendingCall::wait)
      .def("wait_for", &PendingCall::wait_for, "seconds"_a);

  nb::class_<LoadedBatch> batch(module, "Batch");
  batch.def(nb::init<>());
  batch.def(
      "send",
      [](LoadedBatch& self, nb::handle input, int destination, int tag) {
        self.add(send_call(destination, tag), input);
      },
      "input"_a, "destination"_a, "tag"_a = 0);
  batch.def(
      "recv",
      [](LoadedBatch& self, nb::handle output, int source, int tag) { self.add(recv_call(source, tag), output); },
      "output"_a, "source"_a, "tag"_a = 0);
  nb::class_<Starter, Target>(module, "Starter")
      .def(
          "__call__",
          [](const Starter& self, const LoadedBatch& loaded, nb::handle stream) {
            return self.start(loaded.for_run(stream));
          },
          "batch"_a, nb::kw_only(), stream_argument());
}

void define_state(nb::class_<Handle, Target>& type) {
  type.def_prop_ro("rank", [](const Handle& self) { return self.get().rank(); })
      .def_prop_ro("job_ranks", [](const Handle& self) { return self.get().job_ranks(); })
      .def_prop_ro("size", [](const Handle& self) { return self.get().size(); })
      .def_prop_ro("name", [](const Handle& self) { return self.get().name(); })
      .def_prop_rw(
          "timeout", [](const Handle& self) { return self.get().timeout().count(); },
          [](const Handle& self, double seconds) { self.get().set_timeout(Seconds(seconds)); })
      .def_prop_ro("error",
                   [](const Handle& self) {
                     const std::optional<Error> error = self.get().error();
                     return error ? to_python(*error) : nb::none();
                   })
      .def("stragglers", [](const Handle& self) { return self.block([](auto& group) { return stragglers(group); }); })
      .def("ledger",
           [](const Handle& self) {
             return make_ledger(
                 [&self, owner = nb::find(self)] { return self.block([](auto& group) { return group.ledger(); }); });
           })
      .def("__repr__", [](const Handle& self) {
        if (self.closed()) return nb::str("<tutti.Communicator, closed>");
        const Communicator& group = self.get();
        return nb::str("<tutti.Communicator {!r}, rank {} of {}>").format(group.name(), group.rank(), group.size());
      });
}

void define_asynchronous_use(nb::class_<Handle, Target>& type) {
  type.def_prop_ro("start", [](Handle& self) { return Starter(self); }, nb::rv_policy::move);
  define_send_and_recv(type, "isend", "irecv", [](Handle& self) { return Starter(self); });
  type.def(
      "run",
      [](Handle& self, const LoadedBatch& batch, nb::handle stream) {
        const LoadedBatch loaded = batch.for_run(stream);
        for (const nb::handle call : Starter(self).start(loaded))
          if (!loaded.stream) nb::cast<PendingCall&>(call).wait();
      },
      "batch"_a, nb::kw_only(), stream_argument());
  type.def("prepare_device", [](const Handle& self) { self.block([](auto& group) { group.prepare_device(); }); });
}

void define_compression(nb::module_& module, nb::class_<Handle, Target>& type) {
  nb::class_<CompressedCalls, Target>(module, "Compressed")
      .def_prop_ro("start", &CompressedCalls::starter, nb::rv_policy::move);
  type.def(
      "compressed",
      [](Handle& self, const std::string& compression, nb::object residual) {
        return CompressedCalls(self, parse_compression(compression), std::move(residual));
      },
      "compression"_a, nb::kw_only(), "residual"_a = nb::none());
}

void define_life_cycle(nb::class_<Handle, Target>& type) {
  type.def(
      "split",
      [](const Handle& self, std::optional<int> colour, int key, const std::string& name) {
        auto part = self.block([&](auto& group) { return group.split(colour.value_or(-1), key, name); });
        return part ? nb::cast(Handle(std::move(*part))) : nb::none();
      },
      "colour"_a.none(), "key"_a = 0, nb::kw_only(), "name"_a = "");
  type.def(
      "subgroup",
      [](const Handle& self, const std::vector<int>& ranks, const std::string& name) {
        return Handle(self.block([&](auto& group) { return group.subgroup(ranks, name); }));
      },
      "ranks"_a, nb::kw_only(), "name"_a = "");
  type.def(
      "abort",
      [](const Handle& self, const std::string& reason) { self.block([&](auto& group) { group.abort(reason); }); },
      "reason"_a = "");
  type.def("close", &Handle::close)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](Handle& self, const nb::args& /*exception*/) { self.close(); });
}

void define_recovery(nb::class_<Handle, Target>& type) {
  type.def(
      "shrink",
      [](const Handle& self, const std::vector<int>& exclude) {
        return Handle(self.block([&](auto& group) { return group.shrink(exclude); }));
      },
      "exclude"_a = nb::tuple());
  type.def(
      "invite",
      [](const Handle& self, int newcomers) {
        return self.block([&](auto& group) { return group.invite(newcomers); });
      },
      "newcomers"_a = 1);
  type.def(
      "grow",
      [](const Handle& self, const std::optional<std::string>& invitation) {
        return Handle(self.block([&](auto& group) { return group.grow(invitation.value_or("")); }));
      },
      "invitation"_a = nb::none());
  type.def(
      "ranks_in", [](const Handle& self, const Handle& other) { return self.get().ranks_in(other.get()); }, "other"_a);
}

}  // namespace

void define_communicator(nb::module_& module) {
  define_calls(module);
  define_requests(module);
  nb::class_<Handle, Target> type(module, "Communicator");
  define_state(type);
  define_asynchronous_use(type);
  define_compression(module, type);
  define_life_cycle(type);
  define_recovery(type);
  const nb::module_ objects = nb::module_::import_("tutti._objects");
  for (const nb::handle method : objects.attr("__all__")) nb::setattr(type, method, objects.attr(method));

  module.def("init", &init_handle, nb::kw_only(), "rank"_a = nb::none(), "size"_a = nb::none(),
             "unique_id"_a = nb::none(), "name"_a = "world", "settings"_a = nb::none());
  module.def("join", &join_handle, "invitation"_a, "index"_a = 0, nb::kw_only(), "settings"_a = nb::none());
  module.def("unique_id", [] { return without_gil(unique_id); });
  module.def("_borrow", [](const nb::capsule& lent) {
    return Handle(*static_cast<const std::shared_ptr<Communicator>*>(lent.data("tutti.Communicator")));
  });
  module.attr("ANY_SOURCE") = kAnySource;
  module.attr("ANY_TAG") = kAnyTag;
}

}  // namespace tutti::python
