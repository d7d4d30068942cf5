// Tells links that register memory where a large call's tiles will lie, so that they need not copy them.
#include "engine/executor.hpp"

namespace tutti {

// Null unless the task's tiles can leave from, or land in, the caller's own buffers.
std::byte* Executor::place_of(const Task& task, bool outbound, std::size_t tile) const {
  if (!(outbound ? task.lends : task.lands)) return nullptr;
  const bool from_source = task.sources.size() == 1 && task.sources[0].kind != Place::Kind::peer;
  return address(from_source ? task.sources[0] : task.writes[0], tile);
}

// The tiles of a port come in the order that pass_turns() gives.
void Executor::preview() const {
  if (plan_->compression != Compression::none) return;
  const std::size_t turn = plan_->tiles_per_turn;
  std::vector<Tile> tiles;
  for (const Port& port : plan_->ports) {
    if (!port.link->registers_memory()) continue;
    tiles.clear();
    std::vector<int> users = port.users;
    for (std::size_t first = 0; !users.empty(); first += turn) {
      for (const int user : users) {
        const Task& task = plan_->tasks[user];
        for (std::size_t tile = first; tile < first + turn && tile * plan_->tile < task.bytes; ++tile) {
          const auto bytes = static_cast<std::uint32_t>(std::min(plan_->tile, task.bytes - tile * plan_->tile));
          tiles.push_back({{call_, bytes, task.fingerprint | origin_}, place_of(task, port.outbound, tile)});
        }
      }
      std::erase_if(users, [&](int user) { return plan_->tasks[user].tiles <= first + turn; });
    }
    port.link->preview(port.outbound, tiles);
  }
}

}  // namespace tutti
