// What `tutti doctor` finds installed on this host: PyTorch, GPUs and RDMA.
#include <array>
#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/names.hpp"
#include "cuda/runtime.hpp"
#include "doctor.hpp"
#include "os/network.hpp"
#include "transport/fabric/handshake.hpp"

namespace tutti::cli {
namespace {

// Its first line describes torch. A second says why the backend does not load.
constexpr const char* kAskPython = R"(python3 -P -c '
import importlib.util, sys
if not importlib.util.find_spec("torch"):
    print("not installed in", sys.prefix)
    sys.exit()
try:
    import torch
    print(torch.__version__, "in", sys.prefix, end="; ", flush=True)
    import tutti.torch
    tutti.torch.process_group(torch.distributed.HashStore(), 0, 1).barrier().wait()
    print("the backend loads")
except Exception as error:
    print("the backend does not load\n" + " ".join(str(error).split())[:600])
' 2>/dev/null)";

std::vector<std::string> lines_from(const char* command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are constants
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output(popen(command, "r"), pclose);
  std::vector<std::string> lines;
  std::array<char, 4096> line{};
  while (output && std::fgets(line.data(), line.size(), output.get()) != nullptr) lines.emplace_back(trim(line.data()));
  return lines;
}

std::string examine_torch(std::vector<std::string>& findings) {
  const std::vector<std::string> lines = lines_from(kAskPython);
  if (lines.size() > 1) findings.push_back("PyTorch cannot use Tutti: " + lines.back());
  return lines.empty() ? "unknown: there is no python3 of 3.11 or later on the PATH" : lines.front();
}

std::string examine_gpus(std::vector<std::string>& findings) {
  std::vector<std::string> gpus = lines_from("nvidia-smi -L 2>/dev/null");
  std::erase_if(gpus, [](const std::string& line) { return !line.starts_with("GPU "); });
  if (gpus.empty()) return "none that nvidia-smi lists";
  try {
    cuda::runtime();
  } catch (const Error& error) {
    findings.push_back(fmt::format("Tutti {}", error.what()));
  }
  std::string text;
  for (const std::string& gpu : gpus) text += (text.empty() ? "" : ", ") + gpu.substr(0, gpu.find(" (UUID"));
  return text;
}

std::string examine_rdma(Settings settings, std::vector<std::string>& findings) {
  if (!has_rdma_device()) return "no adapter";
  if (settings.tls) return "an adapter that is not in use, as TUTTI_TLS is set";
  settings.transport = Transport::automatic;
  const FabricChoice choice = choose_fabric(settings, std::array{-1}, 0);
  if (!choice.provider.empty()) return "libfabric's " + choice.provider;
  findings.push_back("this host has an RDMA adapter, but Tutti uses TCP: " + choice.problem);
  return "an adapter that is not in use";
}

}  // namespace

Software examine_software(const Settings& settings) {
  Software found;
  found.text = "On rank 0's host\n  PyTorch: " + examine_torch(found.findings);
  found.text += "\n  GPUs:    " + examine_gpus(found.findings);
  found.text += "\n  RDMA:    " + examine_rdma(settings, found.findings) + "\n\n";
  return found;
}

}  // namespace tutti::cli
