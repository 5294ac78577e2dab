// Fovea: attention over the KV cache that an engine already has. Needs only xsimd.
#pragma once

#include "fovea/api/append.hpp"
#include "fovea/api/attention.hpp"
#include "fovea/api/merge.hpp"
