// As much of HTTP as a scrape needs: GET /metrics, and one request on each connection.
#pragma once

#include <functional>
#include <string>

namespace tutti::cli {

/// `where` is PORT, which means loopback, or ADDRESS:PORT. Says on standard error where it listens.
[[noreturn]] void serve_metrics(const std::string& where, const std::function<std::string()>& metrics);

}  // namespace tutti::cli
