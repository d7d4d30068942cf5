// Views of a communicator, whose calls are ordered on a stream.
#include "target.hpp"

namespace tutti::c {

Received submit_on_view(const tutti_comm& view, const Call& call) {
  if (view.compressed) return view.compressed->submit(call);
  std::ignore = view.communicator->enqueue(call, *view.stream);
  return {.source = call.root, .tag = call.tag, .count = call.output.count};
}

}  // namespace tutti::c

using namespace tutti::c;

tutti_status_t tutti_on_stream(tutti_comm_t comm, void* stream, tutti_comm_t* view) {
  return guarded([&] {
    tutti_comm_t& result = cleared(view, "view");
    if (required(comm, "comm").compressed) refuse_compression_on_stream();
    result = new tutti_comm(*comm);
    result->is_view = true;
    result->stream = tutti::Stream{stream};
  });
}

tutti_status_t tutti_prepare_device(tutti_comm_t comm) {
  return guarded([&] { communicator(comm).prepare_device(); });
}
