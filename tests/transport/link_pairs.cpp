#include "transport/link_pairs.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <future>
#include <random>

#include "base/error.hpp"
#include "support/strict_fabric.hpp"
#include "transport/shm/outbox.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace tutti::testing {
namespace {

Descriptor tcp_socket(int kernel_buffer) {
  Descriptor result(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(result.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (kernel_buffer == 0) return result;
  const int segment = kernel_buffer / 8;  // with loopback's own 64 KiB, so small a window would wait for timers
  setsockopt(result.get(), IPPROTO_TCP, TCP_MAXSEG, &segment, sizeof segment);
  for (const int option : {SO_SNDBUF, SO_RCVBUF})
    setsockopt(result.get(), SOL_SOCKET, option, &kernel_buffer, sizeof kernel_buffer);
  return result;
}

std::array<ByteStream, 2> secured_streams(int kernel_buffer, bool tls) {
  auto streams = connected_streams(kernel_buffer);
  if (!tls) return streams;
  auto& [dialled, accepted] = streams;
  const std::array<std::byte, 32> key{std::byte{1}};
  dialled.start_tls(key, true);
  accepted.start_tls(key, false);
  for (bool done = false; !done && dialled.broken().empty() && accepted.broken().empty();) {
    done = dialled.secured();
    done = accepted.secured() && done;
  }
  return streams;
}

/// Gives `from` all the connections that it can have, and has it ask for another number of them at each large payload.
void keep_restriping(StripedStream& from, StripedStream& to, std::size_t stripes, int kernel_buffer, bool tls) {
  for (std::size_t stripe = stripes; stripe < kMostStripes; ++stripe) {
    auto [dialled, accepted] = secured_streams(kernel_buffer, tls);
    from.add_output(stripe, std::move(dialled));
    to.add_input(stripe, std::move(accepted));
  }
  from.set_waker([&from, random = std::minstd_rand(1)]() mutable {
    from.want_stripes(1 + random() % kMostStripes);
    from.wake_on_traffic();
  });
  from.wake_on_traffic();
}

LinkPair tcp_pair(int stripes, int kernel_buffer, bool tls = false, bool restripes = false) {
  std::vector<ByteStream> near;
  std::vector<ByteStream> far;
  for (int stripe = 0; stripe < stripes; ++stripe) {
    auto [dialled, accepted] = secured_streams(kernel_buffer, tls);
    near.push_back(std::move(dialled));
    far.push_back(std::move(accepted));
  }
  LinkPair pair;
  const auto near_stream = std::make_shared<StripedStream>(std::move(near), *pair.near.doorbell);
  const auto far_stream = std::make_shared<StripedStream>(std::move(far), *pair.far.doorbell);
  if (restripes) {
    keep_restriping(*near_stream, *far_stream, stripes, kernel_buffer, tls);
    keep_restriping(*far_stream, *near_stream, stripes, kernel_buffer, tls);
  }
  pair.near.link = make_tcp_link(near_stream);
  pair.far.link = make_tcp_link(far_stream);
  return pair;
}

LinkPair shm_pair() {
  const std::array outboxes{Outbox::create(0, 2), Outbox::create(1, 2)};
  const auto end = [&](int local_rank) {
    const std::shared_ptr<Outbox>& outbox = outboxes[local_rank];
    return LinkEnd{{outbox, &outbox->doorbell()},
                   outbox->link(1 - local_rank, Lane::collective, outboxes[1 - local_rank]->invitation())};
  };
  return {end(0), end(1)};
}

constexpr int kCrampedBuffer = 16 << 10;

}  // namespace

std::array<ByteStream, 2> connected_streams(int kernel_buffer) {
  const Descriptor listener = tcp_socket(kernel_buffer);
  Descriptor dialled = tcp_socket(kernel_buffer);
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t size = sizeof loopback;
  if (bind(listener.get(), address, size) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), address, &size) != 0 || connect(dialled.get(), address, size) != 0)
    throw_errno("connect over loopback");
  Descriptor accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  fcntl(dialled.get(), F_SETFL, O_NONBLOCK);
  return {ByteStream(std::move(dialled)), ByteStream(std::move(accepted))};
}

std::array<FabricOutcome, 2> try_fabric(const LinkPair& pair, Seconds patience) {
  auto streams = connected_streams();
  std::array<std::promise<FabricOutcome>, 2> outcomes;
  std::array<std::shared_ptr<void>, 2> handshakes;
  const auto poller = Poller::shared();
  auto paused = poller->pause();
  for (const int end : {0, 1})
    handshakes[end] =
        open_fabric_link({"", patience}, std::move(streams[end]), *(end == 0 ? pair.near : pair.far).doorbell,
                         [&outcomes, end](FabricOutcome outcome) { outcomes[end].set_value(std::move(outcome)); });
  paused.unlock();
  std::array result{outcomes[0].get_future().get(), outcomes[1].get_future().get()};
  paused.lock();
  handshakes = {};
  return result;
}

LinkPair fabric_pair() {
  LinkPair pair;
  auto [near, far] = try_fabric(pair, Seconds{20});
  if (!near.link || !far.link) throw SystemError(near.own_problem + far.own_problem);
  pair.near.link = std::move(near.link);
  pair.far.link = std::move(far.link);
  return pair;
}

std::vector<LinkKind> link_kinds() {
  return {
      {"shm", shm_pair, false},
      {"tcp", [] { return tcp_pair(1, 0); }},
      {"tcp_cramped", [] { return tcp_pair(1, kCrampedBuffer); }},
      {"tcp_striped", [] { return tcp_pair(3, kCrampedBuffer); }},
      {"tcp_tls", [] { return tcp_pair(1, kCrampedBuffer, true); }},
      {"tcp_restriped", [] { return tcp_pair(1, 0, false, true); }},
      {"tcp_restriped_tls", [] { return tcp_pair(2, kCrampedBuffer, true, true); }},
      {"fabric", fabric_pair, true, use_strict_fabric},
  };
}

}  // namespace tutti::testing
