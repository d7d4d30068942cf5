// The ranks that the others keep waiting for.
#pragma once

#include <tutti/types.hpp>

#include <string>
#include <vector>

namespace tutti {

class Communicator;

struct Straggler {
  enum class Cause {
    late,  // it takes longer than the others between its calls
    link,  // data to and from its host travels slowly
  };

  int rank = 0;      // in the group that was asked about
  int job_rank = 0;  // in the whole job
  std::string host;
  Cause cause = Cause::late;
  double share = 0;         // of the time, from 0 to 1, that the others lose to it
  Seconds window{};         // how long a time that was measured over
  std::string group;        // in which they wait: the one that was asked about, or one of some of its ranks
  std::string description;  // all this, in a sentence
};

/// Those of the group and its subgroups, the costliest first. Not collective: it asks the other ranks' control threads,
/// and finds none in a group of which a rank does not answer within a second.
TUTTI_API std::vector<Straggler> stragglers(const Communicator& group);
/// The same for every job that this process is in.
TUTTI_API std::vector<Straggler> process_stragglers();
/// "late" or "link".
TUTTI_API const char* name(Straggler::Cause cause);

}  // namespace tutti
