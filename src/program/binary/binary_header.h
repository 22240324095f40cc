// The device and the settings, which both binary layouts store alike. Stored inputs depend on it.
#pragma once

#include "program/binary/wire.h"
#include "vmmref/program.h"

namespace vmmref::wire {

/// A program with its capacity, driver and config.
Program read_header(Reader& in);
void write_header(Writer& out, const Program& program);

}  // namespace vmmref::wire
