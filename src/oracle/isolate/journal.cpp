#include "oracle/isolate/journal.h"

#include <mutex>

#include "oracle/isolate/packing.h"

namespace vmmref {

bool Journal::write(Entry entry) {
  static std::mutex mutex;  // A subject may call the driver from threads of its own.
  const std::lock_guard lock(mutex);
  const bool is_one_of_many = std::get_if<LoggedCall>(&entry) || std::get_if<Sighting>(&entry);
  const std::size_t room = log.size() / (is_one_of_many ? 2 : 1);
  std::size_t end = used;
  pack(entry, [&](const char* data, std::size_t size) {
    end += size;
    if (end <= room) std::copy_n(data, size, &log[end - size]);
  });
  if (end <= room) used = end;
  return end <= room;
}

std::vector<Journal::Entry> Journal::read() const {
  std::string_view rest(log.data(), std::min(used, log.size()));
  std::vector<Entry> entries;
  while (!rest.empty()) unpack(entries.emplace_back(), rest);
  return entries;
}

}  // namespace vmmref
