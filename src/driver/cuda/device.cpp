#include "driver/cuda/device.h"

namespace vmmref::cuda {

Result Device::admit() {
  if (is_open_) return lost_;
  const std::lock_guard lock(mutex_);
  if (is_open_) return lost_;
  const Result result = open();
  if (failed(result)) close();
  is_open_ = !failed(result);
  return result;
}

Result Device::open() {
  Context context = Context::none;
  Result result = api_.device_get(&handle_, ordinal_);
  if (!failed(result)) result = api_.context_retain(&context, handle_);
  if (failed(result)) return result;
  context_ = context;
  return in_context([&] {
    const Result read = read_info(api_, ordinal_, info_);
    return failed(read) ? read : equip();
  });
}

Result Device::equip() {
  int multiprocessors = 0;
  const Result result = api_.device_attribute(&multiprocessors, kAttributeMultiprocessors, handle_);
  if (failed(result)) return result;
  kernels_.emplace(api_, multiprocessors);
  return mover_.emplace(api_).open();
}

void Device::close() {
  if (context_ == Context::none) return;
  ignore(in_context([&] {
    kernels_.reset();
    mover_.reset();
    return Result::success;
  }));
  ignore(api_.context_release(handle_));
  context_ = Context::none;
}

Result Device::move(std::span<const Copy> batch, const std::function<void()>& meanwhile) {
  Result result = access_.check(batch);
  if (!failed(result)) result = mover_->move(batch, meanwhile);
  if (is_sticky(result)) lost_.store(result);
  return result;
}

}  // namespace vmmref::cuda
