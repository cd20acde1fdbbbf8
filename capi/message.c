#include "capi/message.h"

#include <stdlib.h>
#include <string.h>

enum { MIN_QUEUE_BYTES = 4096, KEPT_QUEUE_BYTES = 4 << 20 };

static bool make_room(dyn_queue* queue, size_t bytes) {
  const size_t held = dyn_queue_bytes(queue);
  /* Moving only what is no more than has been consumed keeps the cost of a byte constant. */
  if (queue->start > 0 && queue->start >= held) {
    memmove(queue->data, queue->data + queue->start, held);
    queue->start = 0;
    queue->end = held;
  }
  if (bytes <= queue->capacity - queue->end) return true;

  size_t capacity = queue->capacity > 0 ? 2 * queue->capacity : MIN_QUEUE_BYTES;
  if (capacity < queue->end + bytes) capacity = queue->end + bytes;
  char* data = realloc(queue->data, capacity);
  if (!data) return false;
  queue->data = data;
  queue->capacity = capacity;
  return true;
}

char* dyn_queue_extend(dyn_queue* queue, size_t bytes) {
  if (bytes > queue->capacity - queue->end && !make_room(queue, bytes)) return NULL;
  queue->end += bytes;
  return queue->data + queue->end - bytes;
}

void dyn_queue_trim(dyn_queue* queue) {
  if (dyn_queue_bytes(queue) > 0) return;
  queue->start = queue->end = 0;
  if (queue->capacity <= KEPT_QUEUE_BYTES) return;
  free(queue->data);
  *queue = (dyn_queue){0};
}

static char* extend(dyn_writer* writer, size_t bytes) {
  char* space = writer->failed ? NULL : dyn_queue_extend(writer->queue, bytes);
  writer->failed = !space;
  return space;
}

dyn_writer dyn_write_begin(dyn_queue* queue, uint32_t type) {
  dyn_writer writer = {.queue = queue, .offset = dyn_queue_bytes(queue), .type = type};
  extend(&writer, sizeof(dyn_wire_header));
  return writer;
}

void dyn_write_part(dyn_writer* writer, const void* data, size_t bytes) {
  const uint32_t length = data ? (uint32_t)bytes : DYN_WIRE_ABSENT;
  const size_t part_bytes = data ? dyn_part_bytes(bytes) : sizeof length;
  if (data && bytes > DYN_WIRE_MAX_MESSAGE_BYTES) writer->failed = true;
  char* part = extend(writer, part_bytes);
  if (!part) return;
  memset(part + part_bytes - 4, 0, 4);
  memcpy(part, &length, sizeof length);
  if (data) memcpy(part + sizeof length, data, bytes);
}

bool dyn_write_end(dyn_writer* writer) {
  dyn_queue* queue = writer->queue;
  const size_t header_at = queue->start + writer->offset;
  const size_t bytes = queue->end - header_at - sizeof(dyn_wire_header);
  if (writer->failed || bytes > DYN_WIRE_MAX_MESSAGE_BYTES) {
    queue->end = header_at;
    return false;
  }
  const dyn_wire_header header = {.type = writer->type, .bytes = (uint32_t)bytes};
  memcpy(queue->data + header_at, &header, sizeof header);
  return true;
}

static dyn_text fail(dyn_reader* reader) {
  reader->failed = true;
  reader->at = reader->end;
  return (dyn_text){0};
}

dyn_text dyn_read_part(dyn_reader* reader) {
  const size_t left = (size_t)(reader->end - reader->at);
  uint32_t length;
  if (left < sizeof length) return fail(reader);
  memcpy(&length, reader->at, sizeof length);
  const char* data = reader->at + sizeof length;
  if (length == DYN_WIRE_ABSENT) {
    reader->at = data;
    return (dyn_text){0};
  }
  if (dyn_part_bytes(length) > left || data[length] != '\0') return fail(reader);
  reader->at += dyn_part_bytes(length);
  return (dyn_text){data, length};
}

const void* dyn_read_words(dyn_reader* reader, uint32_t* count) {
  dyn_text part = dyn_read_part(reader);
  if (part.bytes % sizeof(uint32_t) != 0) part = fail(reader);
  *count = (uint32_t)(part.bytes / sizeof(uint32_t));
  return part.data;
}

void dyn_read_struct(dyn_reader* reader, void* value, size_t bytes) {
  const dyn_text part = dyn_read_part(reader);
  if (part.data && part.bytes == bytes) {
    memcpy(value, part.data, bytes);
  } else {
    memset(value, 0, bytes);
    fail(reader);
  }
}
