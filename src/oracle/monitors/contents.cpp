// `contents`: each live block holds what was last written to it, wherever it now lies.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct ContentsMonitor final : Monitor {
  using Monitor::Monitor;

  void before(const Step& step) override {
    if (step.kind != Step::Kind::free) return;
    count_judgement();
    require_contents(*step.block, mock);
  }
  void after(const Step& step) override {
    for (const Owned* block : step.suspects) require_contents(*block, mock);
  }
  void close() override {
    for (int device = 0; app.is_mirrored() && device < std::ssize(app.devices); ++device) {
      Bytes wrong = 0;
      const Result result =
          app.devices[device].opened ? app.driver.take_wrong_bytes(device, wrong) : Result::success;
      require(wrong == 0 && (result == Result::success || mock.is_lost(device)),
              Invariant::contents, "{} bytes of live blocks changed on GPU {} ({})", wrong, device,
              name_of(result));
    }
  }
};

extern const MakeMonitor watch_contents = make_monitor<ContentsMonitor>;

void require_contents(const Owned& block, const MockDriver& mock) {
  if (block.tag == Tag{} || block.is_asleep || block.is_afloat) return;
  const Bytes bytes = std::min(block.request.bytes, block.most_tagged_bytes);
  const Bytes wrong = mock.wrong_bytes(block.address, bytes, block.tag);
  require(wrong == 0 || mock.is_lost(block.request.device),
          {Invariant::contents, "", block.address}, "{} of the {} bytes of block {} have changed",
          wrong, bytes, block.name);
}

}  // namespace vmmref
