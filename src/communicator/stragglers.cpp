#include <tutti/stragglers.hpp>

#include "communicator/member.hpp"
#include "watchdog/timing_survey.hpp"

namespace tutti {

std::vector<Straggler> stragglers(const Communicator& group) {
  group.member().engine().refuse_if_inherited();
  return survey_stragglers(group.member().group());
}

}  // namespace tutti
