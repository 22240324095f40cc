// Reserving, creating and mapping; and exporting and importing handles.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>

#include "walk.h"

namespace walks {
namespace {

constexpr std::size_t kPages = 6;
constexpr CUmemLocation kDevice{CU_MEM_LOCATION_TYPE_DEVICE, 0};

struct Physical {
  std::size_t pages = 0;
  std::array<bool, 3> is_written{};
};
struct Handle {
  CUmemGenericAllocationHandle value = 0;
  std::shared_ptr<Physical> memory;
};

class VirtualMemory {
 public:
  explicit VirtualMemory(Walk& walk) : w_(walk) { reserve(); }
  VirtualMemory(const VirtualMemory&) = delete;
  VirtualMemory& operator=(const VirtualMemory&) = delete;
  ~VirtualMemory() {
    for (const auto& [page, handle] : mapped_) cuMemUnmap(at(page), handle.memory->pages * kPage);
    for (const Handle& handle : handles_) cuMemRelease(handle.value);
    for (const auto& [descriptor, memory] : descriptors_) close(descriptor);
    if (base_ != 0) cuMemAddressFree(base_, kPages * kPage);
  }

  void reserve() {
    if (base_ == 0)
      return (void)w_.note(cuMemAddressReserve(&base_, kPages * kPage, 0, 0, 0), "reserve");
    const auto bytes = w_.among<std::size_t>({0, 4096, kPage, 3 * kPage / 2});
    const auto alignment = w_.among<std::size_t>({0, 3, 4096, 2 * kPage});
    CUdeviceptr other = 0;
    if (w_.note(cuMemAddressReserve(&other, bytes, alignment, 0, 0), "other", bytes, alignment))
      w_.note(cuMemAddressFree(other, bytes), "free-other");
  }

  void free_addresses() {
    const std::size_t page = w_.one_in(4) ? 1 : 0;
    const std::size_t pages = w_.one_in(4) ? 2 : kPages - page;
    if (!w_.note(cuMemAddressFree(at(page), pages * kPage), "free-addresses", page, pages)) return;
    base_ = 0;
    reserve();
  }

  void create(int handle_types) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = kDevice;
    properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(handle_types);
    const std::size_t bytes =
        w_.one_in(10) ? w_.below(2) * 4096 : w_.among<std::size_t>({1, 1, 2, 3}) * kPage;
    Handle handle{0, std::make_shared<Physical>(Physical{bytes / kPage})};
    if (w_.note(cuMemCreate(&handle.value, bytes, &properties, 0), "create", bytes >> 10,
                handle_types))
      handles_.push_back(handle);
  }

  void release() {
    if (handles_.empty()) return;
    const std::size_t i = w_.below(handles_.size());
    if (w_.note(cuMemRelease(handles_[i].value), "release", i))
      handles_.erase(handles_.begin() + static_cast<long>(i));
  }

  void map() {
    if (handles_.empty()) return;
    const std::size_t i = w_.below(handles_.size());
    const std::size_t pages = w_.one_in(8) ? w_.below(4) : handles_[i].memory->pages;
    const std::size_t page = w_.below(kPages - std::max<std::size_t>(pages, 1) + 1);
    const std::size_t offset = w_.one_in(12) ? 1 : 0;
    const CUresult status = cuMemMap(at(page), pages * kPage, offset * kPage, handles_[i].value, 0);
    if (!w_.note(status, "map", page, pages, offset, i)) return;
    mapped_[page] = handles_[i];
    if (w_.one_in(2)) set_access(page, pages, 3);
  }

  void unmap() {
    const auto [page, pages] = range();
    if (w_.note(cuMemUnmap(at(page), pages * kPage), "unmap", page, pages))
      mapped_.erase(mapped_.lower_bound(page), mapped_.lower_bound(page + pages));
  }

  void set_access() {
    const auto [page, pages] = range();
    set_access(page, pages, w_.among({0, 1, 3, 3}));
  }

  void retain() {
    const std::size_t page = w_.below(kPages);
    CUmemGenericAllocationHandle value = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* inside = reinterpret_cast<void*>(at(page) + w_.below(2) * 100);
    if (!w_.note(cuMemRetainAllocationHandle(&value, inside), "retain", page)) return;
    const Handle& original = mapping_at(page)->second;
    w_.gave(value == original.value);
    handles_.push_back({value, original.memory});
  }

  void ask() {
    const std::size_t page = w_.below(kPages);
    const CUdeviceptr address = at(page) + 100;
    CUdeviceptr start = 0;
    std::size_t bytes = 0;
    unsigned long long flags = 0;
    switch (w_.below(3)) {
      case 0:
        if (w_.note(cuMemGetAddressRange(&start, &bytes, address), "range", page))
          w_.gave((start - base_) / kPage, bytes / kPage);
        return;
      case 1:
        if (w_.note(cuMemGetAccess(&flags, &kDevice, at(page)), "get-access", page)) w_.gave(flags);
        return;
      default:
        const auto attribute = static_cast<CUpointer_attribute>(w_.among({2, 3, 8, 9, 11, 12, 13}));
        if (w_.note(cuPointerGetAttribute(&flags, attribute, address), "attribute", page,
                    attribute))
          w_.gave(flags >= base_ ? flags - base_ : flags);
    }
  }

  void describe() {
    if (handles_.empty()) return;
    const std::size_t i = w_.below(handles_.size());
    CUmemAllocationProp has{};
    if (w_.note(cuMemGetAllocationPropertiesFromHandle(&has, handles_[i].value), "describe", i))
      w_.gave(has.type, has.requestedHandleTypes, has.location.type, has.location.id);
  }

  void touch() {
    const std::size_t page = w_.below(kPages);
    const auto* mapping = mapping_at(page);
    bool unmapped = false;
    bool& is_written = mapping != nullptr
                           ? mapping->second.memory->is_written.at(page - mapping->first)
                           : unmapped;
    auto value = static_cast<unsigned char>(w_.below(10));
    if (w_.one_in(2)) {
      is_written |= w_.note(cuMemcpyHtoD(at(page), &value, 1), "write", page, value);
      cuCtxSynchronize();
    } else if (w_.note(cuMemcpyDtoH(&value, at(page), 1), "read", page) && is_written) {
      w_.gave(value);
    }
  }

  void export_handle() {
    if (handles_.empty()) return;
    const std::size_t i = w_.below(handles_.size());
    const auto type = static_cast<CUmemAllocationHandleType>(w_.one_in(8) ? w_.among({0, 2}) : 1);
    const unsigned flags = w_.one_in(12) ? 1 : 0;
    int descriptor = -1;
    if (w_.note(cuMemExportToShareableHandle(&descriptor, handles_[i].value, type, flags), "export",
                i, type, flags))
      descriptors_.emplace_back(descriptor, handles_[i].memory);
  }

  void import_handle() {
    const bool is_wrong = descriptors_.empty() || w_.one_in(8);
    const std::size_t i = is_wrong ? 99 : w_.below(descriptors_.size());
    const int descriptor = is_wrong ? open("/dev/null", O_RDWR) : dup(descriptors_[i].first);
    const auto type = static_cast<CUmemAllocationHandleType>(w_.one_in(12) ? 0 : 1);
    CUmemGenericAllocationHandle value = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how it is passed.
    void* shared = reinterpret_cast<void*>(std::uintptr_t(descriptor));
    if (w_.note(cuMemImportFromShareableHandle(&value, shared, type), "import", i, type)) {
      for (const Handle& other : handles_) w_.gave(other.value == value);
      handles_.push_back({value, descriptors_.at(i).second});
    }
    close(descriptor);
  }

  void close_descriptor() {
    if (descriptors_.empty()) return;
    close(descriptors_.back().first);
    descriptors_.pop_back();
    w_.note(CUDA_SUCCESS, "close");
  }

 private:
  CUdeviceptr at(std::size_t page) const { return base_ + page * kPage; }

  /// Half of them are a mapping's.
  std::pair<std::size_t, std::size_t> range() {
    const std::size_t page = w_.below(kPages);
    const auto* mapping = mapping_at(page);
    if (mapping != nullptr && w_.one_in(2)) return {mapping->first, mapping->second.memory->pages};
    return {page, w_.below(kPages - page + 1)};
  }

  const std::pair<const std::size_t, Handle>* mapping_at(std::size_t page) const {
    for (const auto& entry : mapped_) {
      if (page - entry.first < entry.second.memory->pages) return &entry;
    }
    return nullptr;
  }

  void set_access(std::size_t page, std::size_t pages, int flags) {
    const CUmemAccessDesc access{kDevice, static_cast<CUmemAccess_flags>(flags)};
    w_.note(cuMemSetAccess(at(page), pages * kPage, &access, 1), "set-access", page, pages, flags);
  }

  Walk& w_;
  CUdeviceptr base_ = 0;
  std::vector<Handle> handles_;
  /// By first page.
  std::map<std::size_t, Handle> mapped_;
  std::vector<std::pair<int, std::shared_ptr<Physical>>> descriptors_;
};

}  // namespace

void walk_virtual_memory(Walk& walk) {
  VirtualMemory v(walk);
  const auto create = [&] { v.create(0); };
  const auto map = [&] { v.map(); };
  const auto ask = [&] { v.ask(); };
  const auto touch = [&] { v.touch(); };
  walk.take(40, {create, create, map, map, map, ask, ask, ask, touch, touch, [&] { v.reserve(); },
                 [&] { v.free_addresses(); }, [&] { v.release(); }, [&] { v.unmap(); },
                 [&] { v.set_access(); }, [&] { v.set_access(); }, [&] { v.retain(); },
                 [&] { v.describe(); }});
}

void walk_exports(Walk& walk) {
  VirtualMemory v(walk);
  const auto create = [&] { v.create(walk.one_in(4) ? 0 : 1); };
  const auto give = [&] { v.export_handle(); };
  const auto take = [&] { v.import_handle(); };
  const auto map = [&] { v.map(); };
  const auto touch = [&] { v.touch(); };
  walk.take(30, {create, give, give, take, take, map, map, touch, touch, [&] { v.release(); },
                 [&] { v.unmap(); }, [&] { v.retain(); }, [&] { v.describe(); }, [&] { v.ask(); },
                 [&] { v.close_descriptor(); }});
}

}  // namespace walks
