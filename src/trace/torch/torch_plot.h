// The page that torch.cuda._memory_viz.trace_plot and segment_plot write.
#pragma once

#include <string>
#include <string_view>

namespace vmmref {

bool looks_like_torch_plot(std::string_view head);
/// The pickle that the page holds. Nothing of the page is run. Throws InputError.
std::string pickle_in_torch_plot(std::string_view page);

}  // namespace vmmref
