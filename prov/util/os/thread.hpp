#pragma once

#include <functional>
#include <thread>

namespace weft {

// Starts a named thread that has all signals blocked, so that the host's signals go to the host's threads.
std::thread start_thread(const char* name, std::function<void()> body);

} // namespace weft
