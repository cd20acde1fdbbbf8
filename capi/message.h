/* Messages in private memory: a queue of bytes, a writer that appends to one, and a reader that checks every length.
 * Writer and reader remember a failure, so that a caller asks once, at the end. */
#ifndef DYN_MESSAGE_H
#define DYN_MESSAGE_H

#include <stdbool.h>

#include "capi/protocol.h"
#include "dyn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* All zeros is an empty queue. */
typedef struct dyn_queue {
  char* data;
  size_t start; /* The queue's bytes are data[start] up to data[end]. */
  size_t end;
  size_t capacity;
} dyn_queue;

static inline size_t dyn_queue_bytes(const dyn_queue* queue) { return queue->end - queue->start; }

/* Adds `bytes` for the caller to fill, or returns NULL if memory ran out. Earlier bytes may move. */
char* dyn_queue_extend(dyn_queue* queue, size_t bytes);

/* Frees the memory of an empty queue that a burst has left large. */
void dyn_queue_trim(dyn_queue* queue);

typedef struct dyn_writer {
  dyn_queue* queue;
  size_t offset; /* of the header, from the queue's start */
  uint32_t type;
  bool failed;
} dyn_writer;

/* What a part of this length adds to a message. */
static inline uint64_t dyn_part_bytes(uint64_t bytes) { return sizeof(uint32_t) + ((bytes + 4) & ~(uint64_t)3); }

dyn_writer dyn_write_begin(dyn_queue* queue, uint32_t type);
/* Null `data` writes an absent part. */
void dyn_write_part(dyn_writer* writer, const void* data, size_t bytes);
/* False, and the queue is as it was, if memory ran out or the message is past DYN_WIRE_MAX_MESSAGE_BYTES. */
bool dyn_write_end(dyn_writer* writer);

typedef struct dyn_reader {
  const char* at;
  const char* end;
  uint32_t type;
  bool failed;
} dyn_reader;

/* The next part, which a NUL follows. It is absent if the reader has failed. */
dyn_text dyn_read_part(dyn_reader* reader);
/* The next part as 32-bit numbers, or NULL if it is absent. */
const void* dyn_read_words(dyn_reader* reader, uint32_t* count);
/* Copies the next part, which must have exactly this size. On failure `value` is zeroed. */
void dyn_read_struct(dyn_reader* reader, void* value, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* DYN_MESSAGE_H */
