#pragma once

#include <nlohmann/json.hpp>

namespace vmmref {

using Json = nlohmann::ordered_json;

/// As ASCII, whatever bytes its strings hold.
inline std::string dump(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace vmmref
