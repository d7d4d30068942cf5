// What a plan found: as text, as JSON and as a web page.
#pragma once

#include <string>

#include "planning/search.hpp"

namespace tutti::planning {

struct Report {
  const TrainingJob& job;
  const Network& network;
  /// For a strategy that the user named, its one step and no count of meshes.
  Ranking ranking;

  bool is_search() const { return ranking.meshes > 0; }
  const Step& best() const { return ranking.steps.front(); }
};

/// One sentence, for a search.
std::string why_the_best_wins(const Report& report);

std::string to_text(const Report& report);
std::string to_json(const Report& report);
/// Needs no other file and runs no script.
std::string to_html(const Report& report);

}  // namespace tutti::planning
