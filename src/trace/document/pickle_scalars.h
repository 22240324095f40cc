// The ways in which pickles spell numbers and strings. Each function adds one value to a document,
// and gives nothing if the spelling is wrong.
#pragma once

#include <optional>
#include <string_view>

#include "trace/document/document.h"

namespace vmmref::pickle {

/// Of at most eight bytes.
std::uint64_t little_endian(std::string_view bytes);

/// Little-endian two's complement, of any length.
Document::Id add_binary_integer(Document::Builder& builder, std::string_view bytes);
/// A big-endian IEEE double.
Document::Id add_binary_real(Document::Builder& builder, std::string_view bytes);

// Protocols 0 and 1 write these as lines of text.
std::optional<Document::Id> add_text_integer(Document::Builder& builder, std::string_view line);
std::optional<Document::Id> add_text_real(Document::Builder& builder, std::string_view line);
/// In Python's raw-unicode-escape encoding.
std::optional<Document::Id> add_text_string(Document::Builder& builder, std::string_view line);

}  // namespace vmmref::pickle
