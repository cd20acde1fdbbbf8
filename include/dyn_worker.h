/* The worker's side of the rings: how an inference engine takes jobs from dynd and gives tokens back.
 *
 * dynd starts a worker with one end of a socket. The worker attaches, loads its model, says that it is ready, and then
 * loops: take jobs, run a step, emit what is new, flush. It sees only token ids, which dynd has checked. It keeps
 * nothing that matters: dynd can start any job again from its prompt and its output so far.
 *
 * All calls on one worker come from one thread. Statuses and dyn_error are those of dyn.h. This interface is internal
 * to dyn and may change. */
#ifndef DYN_WORKER_H
#define DYN_WORKER_H

#include "dyn.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dyn_worker dyn_worker;

/* Takes over the socket that dynd passed down. */
dyn_status dyn_worker_attach(int32_t socket_fd, dyn_worker** worker);
void dyn_worker_close(dyn_worker* worker);

/* dyn_worker_info.capabilities. dynd refuses a request that needs one that is missing. */
enum { DYN_WORKER_LOGPROBS = 1 << 0, DYN_WORKER_PROMPT_LOGPROBS = 1 << 1 };

typedef struct dyn_worker_info {
  uint32_t size;
  uint32_t capabilities;
  uint32_t vocabulary;     /* Token ids are below this. */
  uint32_t context_tokens; /* The model's limit on prompt and output together. */
  uint32_t kv_blocks_total;
  uint32_t block_tokens;
  dyn_text device; /* "cpu", "cuda" or "echo" */
  dyn_text detail; /* For people: the instruction set or the card, and why `auto` passed a GPU over. */
} dyn_worker_info;

/* Ends the start-up, one way or the other. dynd stops, with `reason` as its one line. Both calls flush. */
dyn_status dyn_worker_ready(dyn_worker* worker, const dyn_worker_info* info);
dyn_status dyn_worker_refuse(dyn_worker* worker, dyn_text reason);

/* dyn_job.kind */
enum {
  DYN_JOB_START = 0,
  DYN_JOB_CANCEL = 1 /* Only `id` is set, and may be of a job that has ended. It needs no answer. */
};

typedef struct dyn_job {
  uint32_t size;
  uint32_t kind;
  uint64_t id;
  int64_t rank;           /* Lower is served first. Equal ranks go in order of arrival. */
  uint8_t cache_key[16];  /* Secret, and different for each tenant: only jobs with equal keys may share KV. */
  const int32_t* tokens;  /* The prompt, then any output that an earlier worker gave. */
  uint32_t token_count;   /* At least 1. */
  uint32_t prompt_tokens; /* At most `token_count`. */
  uint32_t max_tokens;    /* Of all its output. With the prompt, it fits the context and the KV pool. */
  uint32_t flags;         /* DYN_LOGPROBS and DYN_PROMPT_LOGPROBS */
  float temperature;      /* Every sampling value is set. */
  float top_p;
  uint32_t top_k;
  uint32_t stop_token_count;
  const int32_t* stop_tokens; /* The end-of-sequence tokens are among them, unless the request ignores those. */
  uint64_t seed;
} dyn_job;

/* As dyn_poll: pointers to at most `capacity` jobs, which last until the next call. DYN_DISCONNECTED means stop. */
int32_t dyn_worker_take(dyn_worker* worker, const dyn_job** jobs, uint32_t capacity, int64_t timeout_ns);

/* What is new for one job. */
typedef struct dyn_output {
  uint32_t size;
  uint32_t kind; /* DYN_EVENT_TEXT; or DYN_EVENT_PROMPT, which scores the prompt once, in order, from its 2nd token. */
  uint64_t id;
  const int32_t* tokens;
  const float* logprobs; /* One for each token, or NULL if the job asked for none. */
  uint32_t token_count;
  uint32_t finish;        /* DYN_FINISH_NONE; or _STOP (the last token is the stop token), _LENGTH or _ERROR. */
  uint32_t cached_tokens; /* Of the prompt, when the job was first admitted. */
  uint32_t reserved;
  dyn_text error; /* With DYN_FINISH_ERROR. */
} dyn_output;

/* Copies an output, and waits only if a whole ring's worth has gathered. dynd may not see it before dyn_worker_flush.
 */
dyn_status dyn_worker_emit(dyn_worker* worker, const dyn_output* output);

typedef struct dyn_worker_load {
  uint32_t size;
  uint32_t running;
  uint32_t waiting;
  uint32_t kv_blocks_in_use; /* Held by live jobs. */
  uint32_t kv_blocks_cached; /* Held only by the prefix cache. */
  uint32_t reserved;
  uint64_t steps; /* These two count from the worker's start. */
  uint64_t preemptions;
} dyn_worker_load;

/* Publishes `load` and everything emitted, together, and wakes dynd if it sleeps. Call it once a step, and whenever a
 * cancel has changed the load. */
dyn_status dyn_worker_flush(dyn_worker* worker, const dyn_worker_load* load);

#ifdef __cplusplus
}
#endif

#endif /* DYN_WORKER_H */
