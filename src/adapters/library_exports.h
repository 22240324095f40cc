#pragma once

#include "adapters/library_subject.h"
#include "shim/host.h"
#include "vmmref/subject.h"

namespace vmmref {

struct StandIns {
  decltype(&vmmref_shim_attach) attach = nullptr;
  decltype(&vmmref_shim_enter) enter = nullptr;
};

/// From now on, whatever asks for libcuda or libcudart by name gets a stand-in, whatever its RPATH.
StandIns load_stand_ins();

/// All but the first two may be null.
struct Exports {
  decltype(&vmmref_subject_alloc) alloc = nullptr;
  decltype(&vmmref_subject_free) free = nullptr;
  decltype(&vmmref_subject_init) init = nullptr;
  decltype(&vmmref_subject_limits) limits = nullptr;
  decltype(&vmmref_subject_trim) trim = nullptr;
  decltype(&vmmref_subject_stats) stats = nullptr;
  decltype(&vmmref_subject_record_stream) record_stream = nullptr;
  decltype(&vmmref_subject_address) address = nullptr;
  decltype(&vmmref_subject_free_space) free_space = nullptr;
  decltype(&vmmref_subject_pool_alloc) pool_alloc = nullptr;
  decltype(&vmmref_subject_pool_release) pool_release = nullptr;
};

/// Throws InputError. Nothing is ever unloaded.
Exports load_exports(const SubjectLibrary& library);

}  // namespace vmmref
