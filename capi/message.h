/* Messages in private memory: a queue of bytes, a writer that appends to one, and a reader that checks every length.
 * Writer and reader remember a failure, so that a caller asks once, at the end. Both are inline, which
 * turns most copies into moves: every token passes through them four times. */
#ifndef DYN_MESSAGE_H
#define DYN_MESSAGE_H

#include <stdbool.h>
#include <string.h>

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

/* False if memory ran out. */
bool dyn_queue_make_room(dyn_queue* queue, size_t bytes);

/* Adds `bytes` for the caller to fill, or returns NULL if memory ran out. Earlier bytes may move. */
static inline char* dyn_queue_extend(dyn_queue* queue, size_t bytes) {
  if (bytes > queue->capacity - queue->end && !dyn_queue_make_room(queue, bytes)) return NULL;
  queue->end += bytes;
  return queue->data + queue->end - bytes;
}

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

static inline dyn_writer dyn_write_begin(dyn_queue* queue, uint32_t type) {
  dyn_writer writer = {queue, dyn_queue_bytes(queue), type, false};
  writer.failed = !dyn_queue_extend(queue, sizeof(dyn_wire_header));
  return writer;
}

/* Null `data` writes an absent part. */
static inline void dyn_write_part(dyn_writer* writer, const void* data, size_t bytes) {
  const uint32_t length = data ? (uint32_t)bytes : DYN_WIRE_ABSENT;
  const size_t part_bytes = data ? dyn_part_bytes(bytes) : sizeof length;
  const bool fits = !data || bytes <= DYN_WIRE_MAX_MESSAGE_BYTES;
  char* part = fits ? dyn_queue_extend(writer->queue, part_bytes) : NULL;
  if (!part) {
    writer->failed = true;
    return;
  }
  memset(part + part_bytes - 4, 0, 4);
  memcpy(part, &length, sizeof length);
  if (data) memcpy(part + sizeof length, data, bytes);
}

/* False, and the queue is as it was, if memory ran out or the message is past DYN_WIRE_MAX_MESSAGE_BYTES. */
static inline bool dyn_write_end(dyn_writer* writer) {
  dyn_queue* queue = writer->queue;
  const size_t header_at = queue->start + writer->offset;
  const size_t bytes = queue->end - header_at - sizeof(dyn_wire_header);
  if (writer->failed || bytes > DYN_WIRE_MAX_MESSAGE_BYTES) {
    queue->end = header_at;
    return false;
  }
  const dyn_wire_header header = {writer->type, (uint32_t)bytes};
  memcpy(queue->data + header_at, &header, sizeof header);
  return true;
}

typedef struct dyn_reader {
  const char* at;
  const char* end;
  uint32_t type;
  bool failed;
} dyn_reader;

static inline void dyn_read_fail(dyn_reader* reader) {
  reader->failed = true;
  reader->at = reader->end;
}

/* The next part, which a NUL follows. It is absent if the reader has failed. */
static inline dyn_text dyn_read_part(dyn_reader* reader) {
  const size_t left = (size_t)(reader->end - reader->at);
  uint32_t length = 0;
  dyn_text part = {NULL, 0};
  if (left >= sizeof length) memcpy(&length, reader->at, sizeof length);
  if (length == DYN_WIRE_ABSENT) {
    reader->at += sizeof length;
  } else if (dyn_part_bytes(length) <= left && reader->at[sizeof length + length] == '\0') {
    part.data = reader->at + sizeof length;
    part.bytes = length;
    reader->at += dyn_part_bytes(length);
  } else {
    dyn_read_fail(reader);
  }
  return part;
}

/* The next part as 32-bit numbers, or NULL if it is absent. */
static inline const void* dyn_read_words(dyn_reader* reader, uint32_t* count) {
  const dyn_text part = dyn_read_part(reader);
  if (part.bytes % sizeof(uint32_t) != 0) dyn_read_fail(reader);
  *count = (uint32_t)(part.bytes / sizeof(uint32_t));
  return part.data;
}

/* Copies the next part, which must have exactly this size. On failure `value` is zeroed. */
static inline void dyn_read_struct(dyn_reader* reader, void* value, size_t bytes) {
  const dyn_text part = dyn_read_part(reader);
  if (part.data && part.bytes == bytes) {
    memcpy(value, part.data, bytes);
  } else {
    memset(value, 0, bytes);
    dyn_read_fail(reader);
  }
}

#ifdef __cplusplus
}
#endif

#endif /* DYN_MESSAGE_H */
