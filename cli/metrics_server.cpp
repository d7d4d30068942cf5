#include "metrics_server.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <list>

#include "base/clock.hpp"
#include "command.hpp"
#include "os/network.hpp"
#include "os/socket.hpp"

namespace tutti::cli {
namespace {

constexpr std::size_t kLongestRequest = 16 << 10;
constexpr std::size_t kMostClients = 64;  // the oldest makes way for a new one
constexpr Seconds kClientTimeout{30};

Descriptor listen_at(const std::string& where) {
  const std::size_t colon = where.rfind(':');
  std::string host = colon == std::string::npos || colon == 0 ? "127.0.0.1" : where.substr(0, colon);
  const int port = parse_integer("the port of --serve", where.substr(colon + 1), 0, UINT16_MAX);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::vector<std::string> addresses = resolve(host);
  if (addresses.empty()) refuse("--serve: \"{}\" is no address, and no host of that name is known.", host);

  const std::string& address = addresses.front();
  Opened opened = listen_on(address, static_cast<std::uint16_t>(port));
  if (!opened.socket) refuse("--serve: cannot listen at {}, port {}: {}.", address, port, std::strerror(opened.error));
  fmt::print(stderr, "Serving http://{}:{}/metrics\n",
             address.find(':') == std::string::npos ? address : "[" + address + "]", port_of(opened.socket));
  return std::move(opened.socket);
}

std::string response(std::string_view status, const std::string& body) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, body.size(), body);
}

std::string answer(std::string_view request, const std::function<std::string()>& metrics) {
  if (!request.starts_with("GET /metrics ") && !request.starts_with("GET /metrics?"))
    return response("404 Not Found", "Only GET /metrics is served.\n");
  try {
    return response("200 OK", metrics());
  } catch (const Error& error) {
    return response("500 Internal Server Error", fmt::format("{}\n", error.what()));
  }
}

struct Client {
  /// Never waits for the client. Returns whether it is done with.
  bool advance(const std::function<std::string()>& metrics) {
    std::array<char, 4096> received{};
    const ssize_t bytes = reply.empty() ? recv(socket.get(), received.data(), received.size(), 0)
                                        : send(socket.get(), &reply[sent], reply.size() - sent, MSG_NOSIGNAL);
    if (bytes <= 0) return bytes == 0 || errno != EAGAIN || Clock::now() > deadline;
    if (!reply.empty()) return (sent += bytes) == reply.size();
    request.append(received.data(), bytes);
    if (request.find("\r\n\r\n") != std::string::npos) reply = answer(request, metrics);
    return request.size() > kLongestRequest;
  }

  Descriptor socket;
  Instant deadline = after(kClientTimeout);
  std::string request{};
  std::string reply{};
  std::size_t sent = 0;
};

}  // namespace

void serve_metrics(const std::string& where, const std::function<std::string()>& metrics) {
  const Descriptor listener = listen_at(where);
  for (std::list<Client> clients;;) {
    std::vector<pollfd> awaited = {{listener.get(), POLLIN, 0}};
    for (const Client& client : clients)
      awaited.push_back({client.socket.get(), static_cast<short>(client.reply.empty() ? POLLIN : POLLOUT), 0});
    poll(awaited.data(), awaited.size(), static_cast<int>(to_milliseconds(kClientTimeout)));
    if (Opened accepted = accept_from(listener); accepted.socket) clients.push_back({std::move(accepted.socket)});
    if (clients.size() > kMostClients) clients.pop_front();
    clients.remove_if([&](Client& client) { return client.advance(metrics); });
  }
}

}  // namespace tutti::cli
