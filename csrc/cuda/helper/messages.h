// What the backend and its compiling processes say to each other over a socket.
//
// A request is two messages: NVRTC's options with spaces between them, and the source. The reply is
// two as well: one of the outcomes below, and the cubin or the reason that there is none.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <optional>
#include <string>

namespace mg::cuda {

constexpr std::string_view kCompiled = "compiled", kBadSource = "bad source", kFailed = "failed";

// False if the other end has gone.
template <class Transfer>
bool transfer_all(size_t nbytes, Transfer transfer) {
  for (size_t done = 0; done < nbytes;) {
    const ssize_t count = transfer(done, nbytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

inline bool send_message(int socket, std::string_view message) {
  const size_t size = message.size();
  std::string bytes(reinterpret_cast<const char*>(&size), sizeof size);
  bytes += message;
  return transfer_all(bytes.size(), [&](size_t done, size_t left) {
    return send(socket, bytes.data() + done, left, MSG_NOSIGNAL);
  });
}

inline std::optional<std::string> receive_message(int socket) {
  const auto receive = [&](void* to, size_t nbytes) {
    return transfer_all(nbytes, [&](size_t done, size_t left) {
      return recv(socket, static_cast<char*>(to) + done, left, 0);
    });
  };
  size_t size = 0;
  if (!receive(&size, sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!receive(message.data(), size)) return std::nullopt;
  return message;
}

}  // namespace mg::cuda
