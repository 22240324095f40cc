// Which Python runs a subject, and the ready-made subjects that are written in it.
#pragma once

#include "adapters/installed/peers.h"

namespace vmmref {

bool is_python_peer(std::string_view name);

/// `name` is "python", with the file; or a peer's, perhaps with a prefix. Throws InputError.
Peer python_subject(std::string_view name, const std::optional<std::filesystem::path>& place);

}  // namespace vmmref
