#include <tutti/communicator.hpp>

#include "engine/engine.hpp"

namespace tutti {
namespace {

/// A receive may stand open for a message that seldom comes, so only waiting for it starts its timeout.
void note_interest(Operation& operation) {
  if (operation.is_done() || operation.polled || operation.call().collective == Collective::recv) return;
  if (const auto engine = operation.engine.lock()) engine->poll(operation);
}

bool has_succeeded(const Operation& operation) {
  if (!operation.is_done()) return false;
  if (operation.error) operation.error->raise();
  return true;
}

void wait_until_done(Operation& operation, std::optional<Seconds> longest) {
  if (operation.is_done()) return;
  if (const auto engine = operation.engine.lock()) engine->wait(operation, longest);
}

void add_callback(Operation& operation, std::function<void()>& callback, bool concurrent) {
  const auto engine = operation.engine.lock();
  if (!engine || !engine->then(operation, callback, concurrent)) callback();  // the communicator's threads are gone
}

void move_behind(Operation& reservation, Operation& later) {
  if (const auto engine = reservation.engine.lock()) engine->postpone(reservation, later);
}

}  // namespace

bool Request::done() const { return operation_->is_done(); }

bool Request::test() const {
  note_interest(*operation_);
  if (has_succeeded(*operation_)) return true;
  if (const auto engine = operation_->engine.lock()) engine->tested_in_vain(*operation_);
  return false;
}

Received Request::wait() const {
  while (!has_succeeded(*operation_)) wait_until_done(*operation_, std::nullopt);
  return operation_->received;
}

bool Request::wait_for(Seconds patience) const {
  wait_until_done(*operation_, patience);
  return test();
}

void Request::then(std::function<void()> callback) const {
  note_interest(*operation_);
  add_callback(*operation_, callback, false);
}

void Request::then_concurrently(std::function<void()> callback) const { add_callback(*operation_, callback, true); }

Reservation::~Reservation() {
  if (const auto engine = operation_ ? operation_->engine.lock() : nullptr) engine->release(*operation_);
}

Request Reservation::reached() const {
  const auto engine = operation_->engine.lock();
  if (!engine) throw Aborted("the communicator of this reservation has been destroyed.");
  return Request(engine->post(PendingCall::Kind::fence, {.within = this}));
}

void Reservation::postpone(const Request& later) const { move_behind(*operation_, *later.operation_); }
void Reservation::postpone(const Reservation& later) const { move_behind(*operation_, *later.operation_); }

}  // namespace tutti
