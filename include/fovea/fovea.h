/* Fovea for C and for other languages. Link the CMake target fovea::dispatch.
 *
 * The structs mirror the C++ API of <fovea/fovea.hpp>, whose comments give the meaning of each
 * field. Start every struct from zeros: a zero field means "off" or "the default". */
#ifndef FOVEA_FOVEA_H
#define FOVEA_FOVEA_H

/* NOLINTBEGIN(modernize-*) */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  FOVEA_F32,
  FOVEA_F16,
  FOVEA_BF16,
  FOVEA_Q8_0,
  FOVEA_Q4_0,
  FOVEA_I8,
  FOVEA_BOOLEAN,
  FOVEA_I32,
  FOVEA_I64,
  FOVEA_Q4_1,
  FOVEA_Q5_0,
  FOVEA_Q5_1,
  FOVEA_IQ4_NL,
  FOVEA_FP8_E4M3
};
enum { FOVEA_BSHD, FOVEA_BHSD, FOVEA_BHDS };
enum { FOVEA_AUTO, FOVEA_FLASH, FOVEA_DECODE };
enum { FOVEA_EXACT, FOVEA_FAST };
enum { FOVEA_LINEAR, FOVEA_RING, FOVEA_PAGED, FOVEA_PAGED_CSR, FOVEA_SLOT_POSITIONS };
enum { FOVEA_MASK_NONE, FOVEA_MASK_CAUSAL, FOVEA_MASK_WINDOW, FOVEA_MASK_CHUNKED };

typedef struct fovea_status {
  int code; /* 0 on success, else a fovea::StatusCode */
  char message[252];
} fovea_status;

/* Extents and strides are in the layout's order, and count scalars. An optional view is not given
 * if it is all zeros. Only outputs are written through `data`. */
typedef struct fovea_view {
  const void* data;
  int dtype, layout;
  int64_t extents[4], strides[4];
} fovea_view;

/* q, k or v. The scales go with FOVEA_I8 or FOVEA_FP8_E4M3, and the zero points with FOVEA_I8. */
typedef struct fovea_tensor {
  fovea_view values, scales, zero_points;
} fovea_tensor;

/* An optional one is not given if it is all zeros. */
typedef struct fovea_indices {
  const void* data;
  int64_t size;
  bool is_int64; /* else int32 */
} fovea_indices;

typedef struct fovea_cache {
  fovea_tensor k, v;
  int addressing;
  int64_t ring_window, ring_pinned;
  int64_t table_width;        /* FOVEA_PAGED */
  fovea_indices entries;      /* page ids, or a position per slot */
  fovea_indices page_offsets; /* FOVEA_PAGED_CSR */
} fovea_cache;

typedef struct fovea_options {
  bool has_kv_len, has_q_pos, has_scale;
  int64_t kv_len, q_pos;
  float scale, softcap;
  int kernel;
  int mask;
  int64_t left, right; /* FOVEA_MASK_WINDOW: inclusive distances; INT64_MAX is unbounded */
  int64_t chunk;       /* FOVEA_MASK_CHUNKED */
  int64_t prefix, pinned;
  fovea_indices kv_lens, q_positions, q_offsets;
  fovea_view dense_mask;
  const struct fovea_block_map* block_map;
  const float *alibi_slopes, *mask_multipliers, *sinks; /* each null, or one per query head */
  fovea_view lse;
  int precision;
  fovea_view selection;
  int64_t selection_run, selection_window;
} fovea_options;

typedef struct fovea_indexer_options {
  bool has_kv_len, has_q_pos;
  int64_t kv_len, q_pos;
  fovea_indices kv_lens, q_positions, q_offsets;
  int precision;
} fovea_indexer_options;

/* Either slots or a position per sequence; with neither, `position`. */
typedef struct fovea_destination {
  int64_t position;
  fovea_indices positions, offsets;
  fovea_indices slots;
} fovea_destination;

/* The engine's threads: `run` calls work(job, i) once for each i below `workers`, and returns when
 * all have returned. With a null `workspace`, the call allocates its own. */
typedef struct fovea_executor {
  int workers;
  void (*run)(void* context, int workers, void (*work)(const void* job, int worker),
              const void* job);
  void* context;
  void* workspace;
  size_t workspace_size;
} fovea_executor;

/* A view with packed strides. */
fovea_view fovea_packed_view(const void* data, int dtype, int layout, int64_t extent0,
                             int64_t extent1, int64_t extent2, int64_t extent3);

/* `executor` may be null, to run on the calling thread. */
fovea_status fovea_attention(const fovea_tensor* q, const fovea_cache* cache, const fovea_view* out,
                             const fovea_options* options, const fovea_executor* executor);

/* The index keys are keys->k, with that cache's addressing. keys->v is not read. */
fovea_status fovea_select_keys(const fovea_tensor* q, const fovea_view* weights,
                               const fovea_cache* keys, const fovea_view* selection,
                               const fovea_indexer_options* options,
                               const fovea_executor* executor);

fovea_status fovea_append(const fovea_cache* cache, const fovea_tensor* k, const fovea_tensor* v,
                          const fovea_destination* where);

/* Merges the partial result (other, other_lse) into (out, lse). */
fovea_status fovea_merge(const fovea_view* out, const fovea_view* lse, const fovea_view* other,
                         const fovea_view* other_lse);

/* Builds `*map`, which is null or an earlier map. Free it with fovea_block_map_free. */
fovea_status fovea_block_map_build(struct fovea_block_map** map, const fovea_view* dense_mask);
void fovea_block_map_free(struct fovea_block_map* map);

/* Serves every kernel. 0 if the shape is invalid. */
size_t fovea_max_workspace_size(int64_t q_heads, int64_t kv_heads, int64_t key_dim,
                                int64_t value_dim, int64_t max_q_len, int64_t max_kv_len,
                                int workers);

size_t fovea_max_indexer_workspace_size(int64_t q_heads, int64_t key_heads, int64_t key_dim,
                                        int64_t max_q_len, int64_t max_kv_len, int workers);

const char* fovea_isa_name(void);
fovea_status fovea_cap_isa(const char* name);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
