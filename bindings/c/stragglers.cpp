#include <tutti/stragglers.hpp>

#include "boundary.hpp"

namespace tutti::c {
namespace {

void visit_stragglers(const std::vector<Straggler>& all, tutti_straggler_visitor_t visit, void* context) {
  required(visit, "visit");
  for (const Straggler& straggler : all) {
    const tutti_straggler_t flat{.rank = straggler.rank,
                                 .job_rank = straggler.job_rank,
                                 .host = straggler.host.c_str(),
                                 .cause = name(straggler.cause),
                                 .share = straggler.share,
                                 .window_seconds = straggler.window.count(),
                                 .group = straggler.group.c_str(),
                                 .description = straggler.description.c_str()};
    visit(&flat, context);
  }
}

}  // namespace
}  // namespace tutti::c

using namespace tutti::c;

tutti_status_t tutti_stragglers(tutti_comm_t comm, tutti_straggler_visitor_t visit, void* context) {
  return guarded([&] { visit_stragglers(tutti::stragglers(communicator(comm)), visit, context); });
}

tutti_status_t tutti_process_stragglers(tutti_straggler_visitor_t visit, void* context) {
  return guarded([&] { visit_stragglers(tutti::process_stragglers(), visit, context); });
}
