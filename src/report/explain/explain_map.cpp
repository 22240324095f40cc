// The segments are laid end to end and wrapped like text, so that equal sizes have equal lengths.
#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "explain/layout.h"
#include "report/explain/explain_charts.h"
#include "report/markup.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr Bytes kMapRows = 10;
/// Neighbours that are narrower than this share of a row, about three pixels, are drawn as one.
constexpr Bytes kShapesPerRow = 300;
constexpr std::size_t kMostPins = 40;
constexpr int kRowPitch = 30;
constexpr int kRowHeight = 20;
/// Room for the marks above a row.
constexpr int kRowTop = kRowPitch - kRowHeight;

Bytes held_free_bytes(const Layout::Segment& segment, const Layout::Piece& piece) {
  return piece.block ? 0 : stuck_bytes(segment, piece);
}

/// Rows of shapes, filled from the left.
class Strip {
 public:
  explicit Strip(Bytes row_bytes) : row_bytes_(row_bytes) {}

  Bytes end() const { return end_ + crumbs_.bytes; }
  bool is_visible(Bytes bytes) const {
    return bytes >= std::max<Bytes>(row_bytes_ / kShapesPerRow, 1);
  }

  /// `title` gives markup, and is called only if the piece gets a shape of its own.
  void add(std::string_view style, Bytes bytes, const std::function<std::string()>& title) {
    if (is_visible(bytes)) {
      sweep();
      draw(style, bytes, title(), kRowHeight);
      end_ += bytes;
      return;
    }
    crumbs_.bytes += bytes;
    const bool is_live = style.starts_with("live");
    ++(is_live ? crumbs_.blocks : crumbs_.holes);
    if (!is_live) crumbs_.free_bytes += bytes;
    if (is_visible(crumbs_.bytes)) sweep();
  }

  void add_boundary(Bytes at) {
    marks_ += fmt::format(R"(<rect class="edge" x="{:.2f}%" y="{}" width="1" height="{}"/>)", x(at),
                          y(at) - 2, kRowHeight + 4);
  }

  /// A block that is too small for a shape of its own gets a stem.
  void add_pin(Bytes at, Bytes bytes, const std::string& title) {
    marks_ += fmt::format(R"(<svg class="pin" x="{:.2f}%" y="{}"><title>{}</title>)"
                          R"(<path d="M-5-8H5L1.5-1V{}H-1.5V-1Z"/></svg>)"
                          "\n",
                          x(at), y(at), title, is_visible(bytes) ? 0 : kRowHeight);
  }

  std::string markup(std::string_view label) {
    sweep();
    return fmt::format(
        "<svg class=\"map\" role=\"img\" aria-label=\"{}\" height=\"{}\">\n{}{}</svg>\n", label,
        y(std::max<Bytes>(end_, 1) - 1) + kRowHeight + 2, shapes_, marks_);
  }

 private:
  struct Crumbs {
    Bytes bytes = 0;
    Bytes free_bytes = 0;
    std::size_t blocks = 0;
    std::size_t holes = 0;
  };

  double x(Bytes at) const { return percent_of(at % row_bytes_, row_bytes_); }
  int y(Bytes at) const { return static_cast<int>(at / row_bytes_) * kRowPitch + kRowTop; }

  void draw(std::string_view style, Bytes bytes, const std::string& title, double height) {
    // Or rounding would leave seams, which look like holes.
    const double overlap = style.ends_with("many") ? 0.01 : 0;
    for (Bytes at = end_; at < end_ + bytes;) {
      const Bytes part = std::min(end_ + bytes - at, row_bytes_ - at % row_bytes_);
      shapes_ +=
          fmt::format(R"(<rect class="{}" x="{:.2f}%" y="{}" width="{:.2f}%" height="{:.3g}">)"
                      "<title>{}</title></rect>\n",
                      style, x(at), y(at), percent_of(part, row_bytes_) + overlap, height, title);
      at += part;
    }
  }

  /// Draws the small pieces so far as one shape, whose free share is a share of its height.
  void sweep() {
    const Crumbs all = std::exchange(crumbs_, {});
    const Bytes live_bytes = all.bytes - all.free_bytes;
    const std::string title =
        fmt::format("Small pieces: {} live ({}), {} free ({})", all.blocks,
                    rounded_size_text(live_bytes), all.holes, rounded_size_text(all.free_bytes));
    if (live_bytes != 0) draw("live many", all.bytes, title, kRowHeight);
    const double height = kRowHeight * percent_of(all.free_bytes, all.bytes) / 100;
    if (height >= 0.5) draw(live_bytes != 0 ? "hole many" : "hole", all.bytes, title, height);
    end_ += all.bytes;
  }

  Bytes row_bytes_;
  Bytes end_ = 0;
  Crumbs crumbs_;
  std::string shapes_;
  std::string marks_;
};

class AddressMap {
 public:
  explicit AddressMap(const Explanation& explanation) : of_(explanation) {
    for (const Layout::Segment& segment : of_.layout.segments) {
      total_bytes_ += segment.bytes;
      for (const Layout::Piece& piece : segment.pieces) {
        if (!piece.block) holes_.push_back({&segment, &piece});
        if (!piece.block) free_bytes_ += piece.bytes;
      }
    }
    std::stable_sort(holes_.begin(), holes_.end(),
                     [](Place a, Place b) { return a.piece->bytes > b.piece->bytes; });
    // The request fits in a row, with room to see the holes outgrow it; unless it dwarfs them all.
    const Bytes asked = std::min(of_.request ? of_.request->request_bytes : 0, 4 * total_bytes_);
    row_bytes_ = std::max({total_bytes_ / kMapRows + 1, asked + asked / 4, largest_bytes()});
  }

  std::string markup() const {
    const std::string legend = legend_key("live", "live") + legend_key("hole", "free, but pinned") +
                               legend_key("idle", "free, and returnable") +
                               legend_key("pin", "pins more than its own size") +
                               legend_key("edge", "segment start");
    return fmt::format(
        "{}{}<h3>{} in {} segment{}, in address order; a row is {}</h3>\n{}<p "
        "class=\"legend\">{}</p>\n",
        request(), holes(), rounded_size_text(total_bytes_), of_.layout.segments.size(),
        of_.layout.segments.size() == 1 ? "" : "s", rounded_size_text(row_bytes_), segments(),
        legend);
  }

 private:
  struct Place {
    const Layout::Segment* segment;
    const Layout::Piece* piece;
  };
  struct Pin {
    Place place;
    Bytes at = 0;
    Bytes pinned_bytes = 0;
  };

  Bytes largest_bytes() const { return holes_.empty() ? 0 : holes_.front().piece->bytes; }

  std::string title(Place place) const {
    constexpr std::size_t kLongestSite = 160;
    const auto& [segment, piece] = place;
    const std::string site =
        piece->block ? of_.sites.at(piece->site).substr(0, kLongestSite) : std::string();
    return fmt::format("{} {} at {:#x}, stream {}{}{}{}{}", rounded_size_text(piece->bytes),
                       piece->block ? "live" : "free", piece->address, segment->stream,
                       segment->is_small ? ", small pool" : "",
                       segment->pool != 0 ? ", private pool" : "", site.empty() ? "" : "\n",
                       escape_markup(site));
  }

  void add(Strip& strip, Place place) const {
    const bool is_held = 2 * held_free_bytes(*place.segment, *place.piece) > place.piece->bytes;
    const std::string_view free_style = is_held ? "hole" : "idle";
    strip.add(place.piece->block ? "live" : free_style, place.piece->bytes,
              [&] { return title(place); });
  }

  std::string request() const {
    if (!of_.request) return "";
    const Bytes bytes = of_.request->request_bytes;
    std::string size = rounded_size_text(bytes);
    Strip strip(row_bytes_);
    strip.add("request", std::clamp(bytes, row_bytes_ / kShapesPerRow, row_bytes_),
              [&] { return size; });
    const std::string_view note = bytes > row_bytes_        ? " (longer than a row)"
                                  : strip.is_visible(bytes) ? ""
                                                            : " (drawn wider, to be seen)";
    return fmt::format("<h3>The request: {}{}</h3>\n{}", size, note, strip.markup("The request"));
  }

  std::string holes() const {
    if (holes_.empty()) return "<h3>Nothing is free</h3>\n";
    Strip strip(row_bytes_);
    for (const Place hole : holes_) add(strip, hole);
    return fmt::format("<h3>The free memory: {} in {} hole{}, the largest {}</h3>\n{}",
                       rounded_size_text(free_bytes_), holes_.size(), holes_.size() == 1 ? "" : "s",
                       rounded_size_text(largest_bytes()), strip.markup("The holes, by size"));
  }

  static Bytes pinned_beside(const Layout::Segment& segment, std::size_t index) {
    const std::vector<Layout::Piece>& pieces = segment.pieces;
    if (!pieces[index].block) return 0;
    return (index > 0 ? held_free_bytes(segment, pieces[index - 1]) : 0) +
           (index + 1 < pieces.size() ? held_free_bytes(segment, pieces[index + 1]) : 0);
  }

  std::string segments() const {
    Strip strip(row_bytes_);
    std::vector<Pin> pins;
    Bytes boundary = 0;
    for (const Layout::Segment& segment : of_.layout.segments) {
      if (strip.is_visible(strip.end() - boundary)) strip.add_boundary(boundary = strip.end());
      for (std::size_t i = 0; i < segment.pieces.size(); ++i) {
        const Place place{&segment, &segment.pieces[i]};
        const Bytes pinned = pinned_beside(segment, i);
        if (pinned > place.piece->bytes && strip.is_visible(pinned)) {
          pins.push_back({place, strip.end() + place.piece->bytes / 2, pinned});
          strip.add("live pin", place.piece->bytes, [&] { return title(place); });
        } else {
          add(strip, place);
        }
      }
    }
    std::stable_sort(pins.begin(), pins.end(),
                     [](const Pin& a, const Pin& b) { return a.pinned_bytes > b.pinned_bytes; });
    pins.resize(std::min(pins.size(), kMostPins));
    for (const Pin& pin : pins) {
      strip.add_pin(
          pin.at, pin.place.piece->bytes,
          fmt::format("Beside {} free: {}", rounded_size_text(pin.pinned_bytes), title(pin.place)));
    }
    return strip.markup("The address map");
  }

  const Explanation& of_;
  /// The largest first.
  std::vector<Place> holes_;
  Bytes total_bytes_ = 0;
  Bytes free_bytes_ = 0;
  Bytes row_bytes_ = 1;
};

}  // namespace

std::string address_map(const Explanation& explanation) { return AddressMap(explanation).markup(); }

}  // namespace vmmref
