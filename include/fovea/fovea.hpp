// Fovea: attention over the KV cache that an engine already has. Needs only xsimd.
#pragma once

#include "fovea/core/hide_macros.inc"

#include "fovea/api/append.hpp"
#include "fovea/api/attention.hpp"
#include "fovea/api/merge.hpp"
#include "fovea/api/select_keys.hpp"

#include "fovea/core/restore_macros.inc"
