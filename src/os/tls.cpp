#include "os/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace tutti {
namespace {

constexpr std::array<unsigned char, 5> kKeyName = {'t', 'u', 't', 't', 'i'};
constexpr std::array<unsigned char, 2> kCipher = {0x13, 0x01};  // TLS_AES_128_GCM_SHA256
constexpr std::size_t kRecord = SSL3_RT_MAX_PLAIN_LENGTH;

// OpenSSL's own socket BIO raises SIGPIPE when the peer has gone.
int send_quietly(BIO* bio, const char* data, int bytes) {
  BIO_clear_retry_flags(bio);
  const ssize_t sent = static_cast<Tls*>(BIO_get_data(bio))->transmit(std::string_view(data, bytes));
  if (sent < 0 && errno == EAGAIN) BIO_set_retry_write(bio);
  return static_cast<int>(sent);
}

const BIO_METHOD* quiet_sender() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tutti socket");
    BIO_meth_set_write(made, send_quietly);
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

int offer_key(SSL* ssl, SSL_SESSION** result) {
  const std::span key = static_cast<const Tls*>(SSL_get_app_data(ssl))->key();
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> session(SSL_SESSION_new(), SSL_SESSION_free);
  const bool made =
      session &&
      SSL_SESSION_set1_master_key(session.get(), reinterpret_cast<const unsigned char*>(key.data()), key.size()) == 1 &&
      SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(ssl, kCipher.data())) == 1 &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  *result = made ? session.release() : nullptr;
  return made ? 1 : 0;
}

SSL_CTX* context() {
  static SSL_CTX* const shared = [] {
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr) throw SystemError("cannot set up TLS. Check this host's OpenSSL configuration.");
    SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_options(made, SSL_OP_IGNORE_UNEXPECTED_EOF);  // messages carry their lengths
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_psk_find_session_callback(made, [](SSL* ssl, const unsigned char*, std::size_t, SSL_SESSION** session) {
      return offer_key(ssl, session);
    });
    SSL_CTX_set_psk_use_session_callback(
        made, [](SSL* ssl, const EVP_MD*, const unsigned char** name, std::size_t* length, SSL_SESSION** session) {
          *name = kKeyName.data();
          *length = kKeyName.size();
          return offer_key(ssl, session);
        });
    return made;
  }();
  return shared;
}

}  // namespace

Tls::Tls(int socket, std::span<const std::byte> key, bool dialled, std::uint64_t records_per_key)
    : socket_(socket),
      records_per_key_(records_per_key),
      key_(key.begin(), key.end()),
      session_(SSL_new(context()), SSL_free) {
  BIO* const sender = session_ ? BIO_new(quiet_sender()) : nullptr;
  if (sender == nullptr) throw SystemError("cannot start a TLS session: out of memory.");
  BIO_set_data(sender, this);
  BIO_set_init(sender, 1);
  SSL_set_bio(session_.get(), BIO_new_socket(socket, BIO_NOCLOSE), sender);
  SSL_set_app_data(session_.get(), this);
  if (dialled) {
    // No certificate is trusted, so a server that offers one instead of the key is refused.
    SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(session_.get());
  } else {
    SSL_set_accept_state(session_.get());
  }
}

Tls::~Tls() = default;

ssize_t Tls::shake_hands() {
  ERR_clear_error();
  const int result = SSL_do_handshake(session_.get());
  return result == 1 ? 1 : failure(result);
}

ssize_t Tls::read(std::span<const iovec> pieces) {
  ERR_clear_error();
  ssize_t total = 0;
  for (const iovec& piece : pieces)
    for (std::size_t filled = 0, got = 0; filled < piece.iov_len; filled += got, total += static_cast<ssize_t>(got))
      if (SSL_read_ex(session_.get(), static_cast<char*>(piece.iov_base) + filled, piece.iov_len - filled, &got) != 1)
        return total > 0 ? total : failure(0);
  return total;
}

// A record that could not be sent must be offered again with no fewer bytes. Each offer is therefore the next kRecord
// bytes, or all that there are, however they are cut into pieces.
ssize_t Tls::write(std::span<const iovec> pieces) {
  ERR_clear_error();
  ssize_t total = 0;
  for (std::size_t offset = 0, sent = 0;; offset += sent, total += static_cast<ssize_t>(sent)) {
    for (; !pieces.empty() && offset >= pieces[0].iov_len; pieces = pieces.subspan(1)) offset -= pieces[0].iov_len;
    if (pieces.empty()) return total;

    std::span next(static_cast<const std::byte*>(pieces[0].iov_base) + offset, pieces[0].iov_len - offset);
    if (next.size() < kRecord && pieces.size() > 1) {
      record_.assign(next.begin(), next.end());
      for (const iovec& piece : pieces.subspan(1)) {
        const auto* const start = static_cast<const std::byte*>(piece.iov_base);
        record_.insert(record_.end(), start, start + std::min(piece.iov_len, kRecord - record_.size()));
      }
      next = record_;
    }
    if (SSL_write_ex(session_.get(), next.data(), std::min(next.size(), kRecord), &sent) != 1)
      return total > 0 ? total : failure(0);
    if (++records_ % records_per_key_ == 0) update_key();
  }
}

// OpenSSL reads nothing while a KeyUpdate waits to be sent, so two ends with full buffers would wait for each other.
// It is therefore held here, and leaves ahead of the next record.
void Tls::update_key() {
  holding_ = true;
  const bool updated =
      SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1 && SSL_do_handshake(session_.get()) == 1;
  holding_ = false;
  if (!updated) throw SystemError("cannot update a TLS key. Check this host's OpenSSL configuration.");
}

ssize_t Tls::transmit(std::string_view bytes) {
  if (holding_) {
    held_ += bytes;
    return std::ssize(bytes);
  }
  while (!held_.empty()) {
    const ssize_t sent = send(socket_, held_.data(), held_.size(), MSG_NOSIGNAL);
    if (sent < 0) return sent;
    held_.erase(0, sent);
  }
  return send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

bool Tls::pending() const { return SSL_pending(session_.get()) > 0; }

ssize_t Tls::failure(int result) const {
  const int cause = errno;
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_ZERO_RETURN: return 0;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE: errno = EAGAIN; break;
    case SSL_ERROR_SYSCALL: errno = cause == 0 || cause == EAGAIN ? ECONNRESET : cause; break;
    default: errno = EBADMSG;
  }
  return -1;
}

}  // namespace tutti
