#pragma once

#include <nlohmann/json.hpp>

namespace vmmref {

using Json = nlohmann::ordered_json;

/// As ASCII, whatever bytes its strings hold.
inline std::string dump(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

inline Json null_unless(bool is_known, Json value) { return is_known ? std::move(value) : Json(); }

Json list_of(const auto& items, const auto& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

/// For pairs: a list of objects with these two keys.
Json list_of(const auto& pairs, const char* first, const char* second) {
  return list_of(pairs, [&](const auto& pair) {
    const auto& [a, b] = pair;
    return Json{{first, a}, {second, b}};
  });
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace vmmref
