#include "trace/torch/torch_plot.h"

#include <boost/beast/core/detail/base64.hpp>

#include "vmmref/program.h"

namespace vmmref {
namespace {

/// From the start of the encoded text on; empty if there is none.
std::string_view encoded_in(std::string_view page) {
  for (const std::string_view mark : {"local_files", "\"base64\"", ":", "\""}) {
    const std::size_t at = page.find(mark);
    if (at == std::string_view::npos) return {};
    page.remove_prefix(at + mark.size());
  }
  return page;
}

}  // namespace

bool looks_like_torch_plot(std::string_view head) {
  return head.find("<script") != std::string_view::npos && !encoded_in(head).empty();
}

std::string pickle_in_torch_plot(std::string_view page) {
  namespace base64 = boost::beast::detail::base64;
  const std::string_view rest = encoded_in(page);
  const std::size_t size = rest.find('"');
  if (size == std::string_view::npos) throw InputError("the page is cut off inside its snapshot");
  std::string pickle(base64::decoded_size(size + 4), '\0');
  const auto [written, read] = base64::decode(pickle.data(), rest.data(), size);
  if (rest.find_first_not_of('=', read) != size)
    throw InputError("the snapshot in the page is not valid base64; was the page edited?");
  pickle.resize(written);
  // PyTorch pads it with zeros.
  pickle.resize(pickle.find_last_not_of('\0') + 1);
  return pickle;
}

}  // namespace vmmref
