#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct ssl_st;

namespace tutti {

/// TLS 1.3 over a non-blocking socket, with a pre-shared key and an ephemeral key exchange, and no certificates.
/// Each method returns as a system call would: a count, 0 at the end of the stream, or -1 with errno set.
class Tls {
 public:
  /// AES-GCM is safe for 2^24.5 records under one key (RFC 8446, 5.5).
  static constexpr std::uint64_t kRecordsPerKey = std::uint64_t{1} << 23;

  /// It takes a new key for writing after every `records_per_key`.
  Tls(int socket, std::span<const std::byte> key, bool dialled, std::uint64_t records_per_key = kRecordsPerKey);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// Positive once the handshake is complete.
  ssize_t shake_hands();
  ssize_t read(std::span<const iovec> pieces);
  ssize_t write(std::span<const iovec> pieces);
  bool pending() const;

  /// For OpenSSL's callbacks.
  ssize_t transmit(std::string_view bytes);
  std::span<const std::byte> key() const { return key_; }

 private:
  void update_key();
  ssize_t failure(int result) const;

  int socket_;
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;  // written
  bool holding_ = false;
  std::string held_;  // a KeyUpdate that has yet to leave
  std::vector<std::byte> key_;
  std::vector<std::byte> record_;  // small pieces, gathered so that they share a record
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace tutti
