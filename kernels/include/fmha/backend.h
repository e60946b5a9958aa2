/* The C interface that every attention backend implements.
 *
 * A caller describes a problem once (`prepare`), allocates the workspace that the plan asks for,
 * and then calls `run` as often as it likes. With `device_lengths` the problem holds only bounds,
 * so one plan, or a CUDA graph of its `run`, serves every step of a trainer or a server.
 *
 * Every struct starts with its own size and only grows at the end. A new field's zero value means
 * "as before the field existed", so both sides zero-initialise what they fill in. */
#ifndef FMHA_BACKEND_H
#define FMHA_BACKEND_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FMHA_INTERFACE_VERSION 1

typedef enum fmha_status {
  FMHA_OK = 0,
  FMHA_UNSUPPORTED = 1, /* the backend works, but not on this problem */
  FMHA_UNAVAILABLE = 2, /* its device or library is absent */
  FMHA_ERROR = 3
} fmha_status;

typedef enum fmha_direction { FMHA_FORWARD = 0, FMHA_BACKWARD = 1 } fmha_direction;
typedef enum fmha_alignment { FMHA_TOP_LEFT = 0, FMHA_BOTTOM_RIGHT = 1 } fmha_alignment;
typedef enum fmha_memory { FMHA_DEVICE_MEMORY = 0, FMHA_HOST_MEMORY = 1 } fmha_memory;
typedef enum fmha_bias { FMHA_NO_BIAS = 0, FMHA_ELEMENTWISE_BIAS = 1, FMHA_ALIBI = 2 } fmha_bias;

/* The 8-bit types are the Open Compute Project's: e4m3 reaches 448 and has no infinity. */
typedef enum fmha_type { FMHA_FP16 = 0, FMHA_BF16 = 1, FMHA_E4M3 = 2, FMHA_E5M2 = 3 } fmha_type;

/* Places in `scales`. */
typedef enum fmha_scale {
  FMHA_SCALE_Q = 0,
  FMHA_SCALE_K = 1,
  FMHA_SCALE_V = 2,
  FMHA_SCALE_O = 3,
  FMHA_SCALE_DO = 4,
  FMHA_SCALE_COUNT = 5
} fmha_scale;

/* Which values of Q, K and V share a scale. */
typedef enum fmha_scaling {
  FMHA_PER_TENSOR = 0,
  FMHA_PER_HEAD = 1,  /* those of a sequence and KV head, in Q too */
  FMHA_PER_BLOCK = 2, /* those of a head in FMHA_SCALE_BLOCK rows of a sequence */
  FMHA_PER_PAGE = 3   /* those of a KV head in a page; all of Q */
} fmha_scaling;

#define FMHA_SCALE_BLOCK 128

/* A row of `fp8_latent`, which is FlashMLA's, in bytes: 512 e4m3 codes, an fp32 scale for each 128
 * of them, and then 64 columns in bf16. */
#define FMHA_LATENT_CODES 512
#define FMHA_LATENT_CODES_PER_SCALE 128
#define FMHA_LATENT_SCALES_OFFSET 512
#define FMHA_LATENT_ROPE_OFFSET 528
#define FMHA_LATENT_ROW_BYTES 656

/* What hides keys besides the mask's limits. Query i is at position p = i + shift among the keys,
 * and a, b are `pattern_sizes`: positive where used, though a prefix may be 0. Divisions round
 * down. */
typedef enum fmha_pattern {
  FMHA_NO_PATTERN = 0,
  FMHA_PREFIX = 1,  /* it sees key j when j < a or j <= p */
  FMHA_ANSWERS = 2, /* j < a or (j - a) / b = (p - a) / b */
  /* The keys fill a grid a wide, row by row. j is in the b by b square about p >= 0, which is moved
   * inwards at the borders, and cut to a smaller grid. b is odd. */
  FMHA_NEIGHBOURS = 3,
  /* The rest read the tensor `mask`, of bytes, and it sees key j when an entry is not 0. That is
   * given as batch, head, row, column, for sequence n. One outside the extents counts as 0. */
  FMHA_TREE = 4,        /* n, head, i, j - shift. It sees all keys before `shift` */
  FMHA_BLOCK_MASK = 5,  /* n, head, p / a, j / a */
  FMHA_ELEMENT_MASK = 6 /* the sequence's batch, head, first_query + i, j */
} fmha_pattern;

/* What a kernel may or may not take. Every kernel of the project takes windows and GQA. */
typedef enum fmha_feature {
  FMHA_FEATURE_SEQUENCES = 1,
  FMHA_FEATURE_BIAS = 2, /* elementwise */
  FMHA_FEATURE_ALIBI = 4,
  FMHA_FEATURE_SOFT_CAP = 8,
  FMHA_FEATURE_DROPOUT = 16,
  FMHA_FEATURE_DETERMINISTIC = 32,
  FMHA_FEATURE_V_COLUMNS = 64, /* v.column is not 1 */
  FMHA_FEATURE_NEGATIVE_SCALE = 128,
  FMHA_FEATURE_SM_COUNT = 256,
  FMHA_FEATURE_DBIAS = 512,
  FMHA_FEATURE_SPLITS = 1024,       /* num_splits above 1 */
  FMHA_FEATURE_CACHE = 2048,        /* pages and slots */
  FMHA_FEATURE_APPEND = 4096,       /* new keys, and RoPE */
  FMHA_FEATURE_WIDENS = 8192,       /* it also takes inputs of both 8-bit types */
  FMHA_FEATURE_FP8_KV = 16384,      /* in an e4m3 kernel, under either 16-bit type */
  FMHA_FEATURE_FINE_SCALES = 32768, /* `scaling` per block and per page */
  FMHA_FEATURE_FP32_OUTPUT = 65536,
  FMHA_FEATURE_BATCH_INVARIANT = 131072,
  FMHA_FEATURE_HEAD_SCALES = 262144, /* `scaling` per head */
  FMHA_FEATURE_SINKS = 524288,
  FMHA_FEATURE_MASKS = 1048576, /* sink keys, chunks and patterns */
  FMHA_FEATURE_V_IN_K = 2097152,
  FMHA_FEATURE_TOPK = 4194304,
  FMHA_FEATURE_FP8_LATENT = 8388608
} fmha_feature;

/* What a backend promises beyond the minimum. */
typedef enum fmha_ability {
  FMHA_TAKES_DEVICE_LENGTHS = 1,
  FMHA_TAKES_16_BYTE_ALIGNMENT = 2, /* see fmha_buffers */
  FMHA_RUNS_CONCURRENTLY = 4        /* see `run` */
} fmha_ability;

/* Steps of rounding that the check allows only a kernel that declares them, as -allow does. */
typedef enum fmha_rounding {
  FMHA_SCALED_Q = 1,       /* Q or K is scaled, and then rounded to 16 bits */
  FMHA_ROUNDED_SUM = 2,    /* the softmax sums P after it is rounded */
  FMHA_POLY_EXP = 4,       /* exp2 is a cubic */
  FMHA_TRUNCATION = 8,     /* P, dS and the outputs are cut to 16 bits, and not rounded */
  FMHA_ROUNDED_SCORES = 16 /* the scores and dP pass through 16 bits */
} fmha_rounding;

/* Why a call did not return FMHA_OK: one NUL-terminated line for the user. */
typedef struct fmha_message {
  char text[512];
} fmha_message;

/* Distances, in elements, along a tensor's logical b, h, s and d axes. */
typedef struct fmha_strides {
  int64_t batch, head, row, column;
} fmha_strides;

/* The rows of one batch entry of the tensors that attend to each other. Either count may be 0. */
typedef struct fmha_sequence {
  int64_t batch;
  int64_t first_query, queries;
  int64_t first_key, keys;
} fmha_sequence;

/* Gradients, a bias and RoPE's tables have the "wide type": the input type, or bf16 where that has
 * 8 bits. Start from fmha_default_problem(): a mask of zeros is a window of one key. */
typedef struct fmha_problem {
  size_t struct_size;
  fmha_direction direction;
  fmha_type input_type;  /* q, k, v, d_o, k_new, v_new */
  fmha_type output_type; /* o: the input type, or bf16 where that has 8 bits */
  int32_t write_lse;     /* forward also writes `lse` */

  /* Query head i reads KV head i / (h / h_k). `s` and `s_k` may be 0. */
  int64_t b, h, h_k, s, s_k, d, d_v;
  double scale; /* multiplies q . k; any finite value */

  /* Query i sees key j when i + shift - left <= j <= i + shift + right. A negative `left` or
   * `right` is no limit. `shift` is 0 for FMHA_TOP_LEFT and s_k - s for FMHA_BOTTOM_RIGHT.
   * A row that sees no key gives O = 0, LSE = -inf and no gradient. */
  int64_t mask_left, mask_right;
  fmha_alignment mask_alignment;

  fmha_strides q, k, v, o;
  fmha_strides d_o, dq, dk, dv; /* backward only */

  /* With none, each batch entry is one sequence of all its rows. Otherwise b, s and s_k are only
   * the tensors' extents (b is 1 where sequences are packed), and i, j and `shift` count within a
   * sequence. Rows outside all sequences may hold NaN on input and anything on output. The array is
   * in host memory, and valid only during `prepare`. It is null with `device_lengths`. */
  int64_t sequence_count;
  const fmha_sequence* sequences;

  /* A score is x = scale q . k, then c tanh(x / c) for a `soft_cap` c > 0, then the bias is added.
   *
   * An elementwise bias has the wide type and may hold -inf. Score (i, j) takes it from row
   * first_query + i and column j, of `bias_columns`. Its batch, head and row strides may be 0.
   *
   * ALiBi adds -slope |i + shift - j|. For this `shift` is s_k - s wherever both mask limits are
   * absent. Sequence n takes its slope from alibi_slopes[n * alibi_stride + head]. */
  double soft_cap;
  fmha_bias bias_kind;
  int32_t write_dbias; /* backward also writes `dbias`, 0 for hidden scores and past the keys */
  int64_t bias_columns;
  fmha_strides bias, dbias;
  int64_t alibi_stride;

  /* Dropout discards `drop_256ths` / 256 of the weights, 0 to 255, and scales up the rest.
   * docs/reference/features.md defines which. With `drop_in_memory` the seed and offset here are 0,
   * and the real ones are in `drop_state`. */
  int32_t drop_256ths;
  int32_t drop_in_memory;
  uint64_t drop_seed, drop_offset;

  int32_t deterministic; /* backward gives the same bits on every run */
  int32_t num_splits;    /* forward cuts each sequence's keys into this many; 0 leaves it open */

  /* With 8-bit inputs, a tensor's true value is the stored one times its entry in `scales`, and O
   * saturates. A kernel that rounds weights to 8 bits stores a row's largest as no less than the
   * type's largest number over `weight_range`, which is at least 1; for 0, as no less than 1. */
  double weight_range;

  /* A KV cache, forward only. Where `cache_entries` is not 0 it is the extent of k's and v's batch
   * axis, and sequence n has its keys in slot m = indexed ? cache_index[n] : n. A sequence's
   * `batch` then holds only for its queries, and `first_key` is 0.
   *
   * With no pages, slot m is batch entry m, of s_k rows. With pages a batch entry is a page of
   * `page_rows`, and key j is row j % page_rows of page block_table[m * table_stride + j /
   * page_rows]. No two sequences share a row that is appended to. Rows that no sequence has may
   * hold NaN, and the table's entries for them anything. A page outside the cache, or without pages
   * such a slot, reads as the last one, and rows that would be appended to it are dropped. */
  int64_t cache_entries;
  int64_t page_rows;
  int64_t table_stride;
  int32_t indexed;

  /* Forward first writes the last `new_keys` keys and values of every sequence into k and v. Those
   * of sequence n are batch entry n of k_new and v_new. This needs no `cache_entries`.
   *
   * RoPE turns pairs of the first `rotary_dim` columns, (2 c, 2 c + 1) if interleaved and otherwise
   * (c, c + rotary_dim / 2): (x, y) becomes (x cos - y sin, y cos + x sin), in fp32, rounded once
   * to the input type. It applies to the new keys, at their positions in the sequence, and to Q,
   * which is not changed in memory. Query i is at keys - new_keys + i, or without the i where both
   * mask limits are absent. The tables are dense, as `rotary_rows` positions by rotary_dim / 2. */
  int32_t rotary_interleaved;
  int64_t rotary_dim, rotary_rows;
  int64_t new_keys;
  fmha_strides k_new, v_new;

  /* With `device_lengths`, each `run` reads its `sequence_count` sequences from fmha_buffers, in
   * stream order, and the problem only bounds them. Unused sequences have no queries and no keys.
   * A bound may pass the tensors' extents, and 0 stands for them. Dropout's mask follows from
   * `max_queries` and `max_keys` as given, so a forward and its backward need the same. */
  int32_t device_lengths;
  int64_t max_queries, max_keys; /* of one sequence, new keys included */
  int64_t max_total_keys;        /* of all sequences together */

  /* The rest is for forward only.
   *
   * With `fp8_kv`, k and v are e4m3 under a 16-bit input type, and only their entries in `scales`
   * are read. k_new and v_new keep the input type: each value is turned in fp32, divided by its
   * scale, and rounded once, with saturation. With `fp32_output`, o is fp32 instead of
   * `output_type`, and its strides count floats. */
  int32_t fp8_kv;
  int32_t fp32_output;

  /* An 8-bit tensor's entry in `scales` is multiplied by one of `q_scales`, `k_scales` or
   * `v_scales`. In these strides `batch` counts sequences or pages, `head` counts KV heads, or Q's
   * own heads per block, and `row` counts blocks. Per page, `q_scales` is not read. */
  fmha_scaling scaling;
  fmha_strides q_scale, k_scale, v_scale;

  /* With `uneven_new_keys`, `new_keys` is only a bound and the extent of k_new's and v_new's rows.
   * The counts are in fmha_buffers with `device_lengths`, and otherwise in `new_key_counts`, which
   * is in host memory, has one for each sequence and is valid only during `prepare`. */
  int32_t uneven_new_keys;
  const int64_t* new_key_counts;

  /* A promise about a paged cache, so that these keys can be read once: sequence 0 and all others
   * with queries have their first `shared_keys` in the same pages, none of those is new, and the
   * mask hides none from any query. If it is broken, outputs may hold anything. */
  int64_t shared_keys;

  /* A sequence's O and LSE have the same bits whatever the other sequences, their number and the
   * bounds are, on the same kind of GPU. It takes no dropout. */
  int32_t batch_invariant;

  /* The rest is for both directions. Its 64 bits keep the first out of earlier padding.
   *
   * `mask_left` does not hide the first `sink_keys`. With a `chunk`, the query at p = i + shift
   * sees key j only when j / chunk = p / chunk, rounded down. It must pass the `pattern` too. RoPE
   * treats a chunk or a pattern as it does a mask limit. */
  int64_t sink_keys;
  int64_t chunk;
  int64_t pattern_sizes[2];
  int64_t mask_rows, mask_columns; /* the extents of `mask` */
  fmha_strides mask;               /* `column` is 1; the others may be 0 */
  fmha_pattern pattern;

  /* Each query head has a logit z in `sinks`, which is neither scaled nor capped. It joins every
   * row's softmax and LSE, and has no value. So a row that sees no key has O = 0 and LSE = z. */
  int32_t has_sinks;
  int32_t write_dsinks; /* backward also writes `dsinks` */

  /* Unless `topk` is 0, each query has a list of that many keys in `indices`, and sees only those
   * of them that the mask shows. The query heads of a KV head share it: these strides count the
   * sequence's batch, KV heads, and rows from first_query + i on. `column` is 1.
   *
   * An entry is a key's j within its sequence, whatever pages it has. One outside the sequence's
   * keys is skipped, wherever it stands. If a list has a key twice, outputs may hold anything. */
  int64_t topk;
  fmha_strides indices;

  /* V is the first d_v columns of K, new keys included, and has K's scales. Backward adds dV into
   * those columns of dk. v, v_new, v_scales, dv and their strides are not used. */
  int32_t v_in_k;

  /* Forward only, with `v_in_k`, bf16 inputs, d = 576, d_v = 512 and no new keys. A row of k is
   * FMHA_LATENT_ROW_BYTES, and k's strides count bytes. Each of its first 512 values is a code
   * times its finite scale, which may be rounded to bf16. `fp8_kv` is 0, and `scales` unused. */
  int32_t fp8_latent;
} fmha_problem;

/* No mask, no feature, and sizes, strides and scale still to be set. */
static inline fmha_problem fmha_default_problem(void) {
#ifdef __cplusplus
  fmha_problem problem = {};
#else
  fmha_problem problem = {0};
#endif
  problem.struct_size = sizeof problem;
  problem.mask_left = problem.mask_right = -1;
  return problem;
}

/* Each pointer may be null where its tensor has no elements. It is aligned to 256 bytes, or for a
 * backend with FMHA_TAKES_16_BYTE_ALIGNMENT to 16, and to one element where that is a float or an
 * integer. */
typedef struct fmha_buffers {
  size_t struct_size;
  const void* q;
  void *k, *v; /* written only by `new_keys` */
  void* o;     /* forward writes it, backward reads it */
  float* lse;  /* likewise. The natural log-sum-exp of the scaled scores, dense as b, h, s */
  const void* d_o;
  void *dq, *dk, *dv; /* dk and dv have h_k heads */
  void* workspace;    /* holds anything on entry */
  const void* bias;
  void* dbias; /* b, h, s, bias_columns */
  const float* alibi_slopes;
  const uint64_t* drop_state; /* seed, offset */
  const float* scales;        /* by fmha_scale, for 8-bit inputs; positive, and 1 for a wider O */
  const int32_t *block_table, *cache_index;
  const void *k_new, *v_new;
  const void *rotary_cos, *rotary_sin;

  /* For `device_lengths`. Sequence n starts at row cu_seqlens[n] of batch entry 0, or without
   * `cu_seqlens` at row 0 of batch entry n. It has seqlens[n] rows, or without `seqlens` all those
   * up to cu_seqlens[n + 1] or the entry's end. Queries and keys are both packed or both not,
   * except that a cache takes no `cu_seqlens_k`.
   *
   * No value makes `run` hang or leave its buffers. A start is moved into its tensor, and a length
   * is cut to what that tensor, the bounds, `table_stride` and `bias_columns` allow, or to 0 if
   * negative. From the first sequence that overlaps or `max_total_keys` leave no room for, rows of
   * the outputs may hold anything, as do rows that two sequences write. A sequence with fewer keys
   * than `new_keys` appends none. A position past `rotary_rows` counts as the last. */
  const int32_t *cu_seqlens_q, *cu_seqlens_k; /* sequence_count + 1 each */
  const int32_t *seqlens_q, *seqlens_k;       /* sequence_count each */

  /* A promise that this workspace was last written by a `run` of this plan on the same lengths. A
   * backend may then use that run's schedule again, as a step's layers after the first can. */
  int32_t same_lengths;

  const float *q_scales, *k_scales, *v_scales; /* see `scaling`; positive */

  /* For `uneven_new_keys`, as the lengths above: sequence n appends seqlens_new[n] rows, or without
   * that those up to cu_seqlens_new[n + 1]. They start at row cu_seqlens_new[n] of batch entry 0,
   * or without that at row 0 of batch entry n. Starts and counts are cut to `new_keys` rows. */
  const int32_t *cu_seqlens_new, *seqlens_new;

  const float* sinks; /* h of them, finite or -inf */
  float* dsinks;      /* h, summed over all sequences */
  const uint8_t* mask;
  void* mask_form; /* `build_mask` writes it, and `run` only reads it */

  const int32_t* indices; /* see `topk` */
} fmha_buffers;

typedef struct fmha_options {
  size_t struct_size;
  const char* kernel; /* a name from `kernel_info`; null lets the backend choose */
  int32_t sm_count;   /* use at most this many SMs; 0 is no limit */
} fmha_options;

/* A backend's own state for one problem. */
typedef struct fmha_plan fmha_plan;

typedef struct fmha_plan_info {
  size_t struct_size;
  const char* kernel; /* valid until `release` */
  uint64_t workspace_bytes;
  int32_t shared_memory_bytes; /* of the main kernel; 0 where unknown */
  int32_t registers;           /* per thread at launch; 0 where unknown */
  int32_t own_dropout; /* it draws another mask than the documented one, so nothing can judge it */
  /* Of fmha_rounding. Its 64 bits keep it out of the padding of the struct that ended above. */
  uint64_t rounding_steps;
  uint64_t mask_form_bytes; /* unless 0, `run` needs what `build_mask` makes */
} fmha_plan_info;

/* The strings live as long as the backend. */
typedef struct fmha_kernel_info {
  size_t struct_size;
  const char* name;
  const char* architecture; /* "sm_90a", "sm_80 sm_86", "host" */
  const char* features;     /* free text for `list`, beyond `feature_bits` */
  fmha_direction direction;
  fmha_type input_type;
  int32_t d, d_v;               /* the largest that it takes */
  int32_t tile_rows, tile_keys; /* queries and keys in one tile of scores */
  uint32_t feature_bits;        /* of fmha_feature */
  int32_t threads;              /* of a block; this and the next are 0 where unknown */
  int32_t shared_memory_bytes;
  const char* never_run_on; /* those of its architectures whose hardware it has not met, or null */
} fmha_kernel_info;

typedef struct fmha_backend {
  size_t struct_size;
  /* sizeof(fmha_problem) as the backend was compiled. A caller never offers it a problem that has
   * a non-zero field past this size. */
  size_t problem_size;
  int32_t interface_version; /* FMHA_INTERFACE_VERSION */
  fmha_memory memory;        /* where the buffers must be. Host backends finish within `run` */
  const char* name;

  /* Whether the backend can work here, on the current device. On FMHA_OK the message may name a
   * version. Null means always. */
  fmha_status (*probe)(fmha_message* message);

  /* Describes kernel 0, 1, ... and returns 0 past the last. Needs no device. May be null. */
  int (*kernel_info)(size_t index, fmha_kernel_info* info);

  /* Makes a plan for the current device, or says why it cannot. */
  fmha_status (*prepare)(const fmha_problem* problem, const fmha_options* options, fmha_plan** plan,
                         fmha_plan_info* info, fmha_message* message);

  /* Enqueues all the work on `stream` (a cudaStream_t or hipStream_t) without waiting for the
   * device. With FMHA_RUNS_CONCURRENTLY, calls on one plan may overlap on the host and on the
   * device, if each has its own outputs and workspace. */
  fmha_status (*run)(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                     fmha_message* message);

  void (*release)(fmha_plan* plan);

  /* A line about the plan's runs so far, for `-verbose`, or an empty one. May be null. */
  void (*report)(const fmha_plan* plan, fmha_message* message);

  /* For a framework that allocates outputs of its own, or keeps a forward pass for its backward.
   * Both enqueue on `stream` as `run` does, are never timed, and may be null. They come around
   * every timed launch, while the stream is held, so neither should wait for the device.
   *
   * `refresh` comes before the first `run`, and whenever the inputs have changed. It must spoil
   * what the plan keeps of earlier outputs. `collect` comes, perhaps twice, before outputs are
   * read, and only copies those of the last `run` to `buffers`. */
  fmha_status (*refresh)(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                         fmha_message* message);
  fmha_status (*collect)(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                         fmha_message* message);

  uint32_t abilities; /* of fmha_ability */

  /* Enqueues the making of `mask_form` from the lengths and `mask`, and reads no other buffer. That
   * serves every `run` of the plan, as in a step's layers, until either changes. On a stale form,
   * outputs may hold anything, and one that was never made is undefined behaviour. May be null if
   * no plan has `mask_form_bytes`. */
  fmha_status (*build_mask)(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                            fmha_message* message);
} fmha_backend;

/* What a plugin defines. Its result lives as long as the process. */
__attribute__((visibility("default"))) const fmha_backend* fmha_plugin_backend(void);

/* The project's own GPU kernels. In a build without them, `probe` gives FMHA_UNAVAILABLE. */
const fmha_backend* fmha_native_backend(void);

/* The portable kernels on the host, lane by lane, with NVIDIA's and with AMD's fragment layouts. */
const fmha_backend* fmha_emu32_backend(void);
const fmha_backend* fmha_emu64_backend(void);

/* The kernels of sm_90a's and of sm_100a's own instructions on the host. They have none without
   the CUDA toolkit. */
const fmha_backend* fmha_emu90_backend(void);
const fmha_backend* fmha_emu100_backend(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif /* FMHA_BACKEND_H */
