#include "capi/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum { SPIN_NS = 100000 };

uint64_t dyn_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static uint64_t load(const uint64_t* index) { return __atomic_load_n(index, __ATOMIC_ACQUIRE); }

/* Stores one of our words, then loads one of the peer's. The fence's partner is this same fence in the peer: of an end
 * that moves an index and an end that asks for the bell, at least one sees what the other stored. Release and acquire
 * alone would let both loads pass both stores, and the sleeper would never wake. */
static uint64_t store_then_load(uint64_t* ours, uint64_t value, const uint64_t* theirs) {
  __atomic_store_n(ours, value, __ATOMIC_RELEASE);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  return load(theirs);
}

/* Moves an index on, and rings if it has just passed the peer's mark. So one request for the bell gets one ring. */
static void advance(dyn_channel* channel, uint64_t* index, size_t bytes, uint64_t* shared, const uint64_t* bell_at) {
  const uint64_t before = *index;
  *index += bytes;
  if (store_then_load(shared, *index, bell_at) - before < bytes) dyn_channel_write_packet(channel, "", 1);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static bool fail(dyn_channel* channel, const char* fault) {
  channel->fault = fault;
  return false;
}

void dyn_channel_init(dyn_channel* channel, int socket, void* ours, const void* theirs, uint32_t ring_bytes) {
  *channel = (dyn_channel){.socket = socket,
                           .ring_bytes = ring_bytes,
                           .max_message_bytes = DYN_WIRE_MAX_MESSAGE_BYTES,
                           .ours = ours,
                           .theirs = theirs};
  __atomic_store_n(&channel->ours->bell_at_read, UINT64_MAX, __ATOMIC_RELEASE);
}

void dyn_channel_free(dyn_channel* channel) {
  free(channel->outbox.data);
  free(channel->inbox.data);
}

bool dyn_channel_send(dyn_channel* channel) {
  dyn_queue* outbox = &channel->outbox;
  if (dyn_queue_bytes(outbox) == 0 || channel->fault) return false;
  const uint64_t written_before = channel->written;
  char* ring = (char*)(channel->ours + 1);
  for (uint64_t read = load(&channel->theirs->read);;) {
    const uint64_t used = channel->written - read;
    if (used > channel->ring_bytes) return fail(channel, "the peer's read index is outside the ring");

    const size_t bytes = smaller(dyn_queue_bytes(outbox), channel->ring_bytes - used);
    if (bytes > 0) {
      const size_t at = channel->written & (channel->ring_bytes - 1);
      const size_t first = smaller(bytes, channel->ring_bytes - at);
      memcpy(ring + at, outbox->data + outbox->start, first);
      memcpy(ring, outbox->data + outbox->start + first, bytes - first);
      outbox->start += bytes;
      advance(channel, &channel->written, bytes, &channel->ours->written, &channel->theirs->bell_at_written);
    }
    if (dyn_queue_bytes(outbox) == 0) break;
    const uint64_t read_now = store_then_load(&channel->ours->bell_at_read, read, &channel->theirs->read);
    if (read_now == read) break;
    if (read_now < read) return fail(channel, "the peer's read index went back");
    read = read_now; /* Each further round sends something, so a peer cannot keep us here. */
  }
  dyn_queue_trim(outbox);
  return channel->written != written_before;
}

static bool peek(dyn_channel* channel, dyn_wire_header* header) {
  const dyn_queue* inbox = &channel->inbox;
  if (dyn_queue_bytes(inbox) < sizeof *header || channel->fault) return false;
  memcpy(header, inbox->data + inbox->start, sizeof *header);
  if (header->bytes > channel->max_message_bytes || header->bytes % 4 != 0) {
    return fail(channel, "a message has an impossible length");
  }
  return dyn_queue_bytes(inbox) - sizeof *header >= header->bytes;
}

bool dyn_channel_has_message(dyn_channel* channel) {
  dyn_wire_header header;
  return peek(channel, &header);
}

bool dyn_channel_next(dyn_channel* channel, dyn_reader* message) {
  dyn_wire_header header;
  if (!peek(channel, &header)) return false;
  const char* parts = channel->inbox.data + channel->inbox.start + sizeof header;
  *message = (dyn_reader){.at = parts, .end = parts + header.bytes, .type = header.type};
  channel->inbox.start += sizeof header + header.bytes;
  return true;
}

bool dyn_channel_receive(dyn_channel* channel) {
  if (dyn_channel_has_message(channel) || channel->fault) return false;
  dyn_queue_trim(&channel->inbox);
  const uint64_t bytes = load(&channel->theirs->written) - channel->read;
  if (bytes == 0) return false;
  if (bytes > channel->ring_bytes) return fail(channel, "the peer's write index is outside the ring");
  char* copy = dyn_queue_extend(&channel->inbox, bytes);
  if (!copy) return fail(channel, "memory ran out");

  const char* ring = (const char*)(channel->theirs + 1);
  const size_t at = channel->read & (channel->ring_bytes - 1);
  const size_t first = smaller(bytes, channel->ring_bytes - at);
  memcpy(copy, ring + at, first);
  memcpy(copy + first, ring, bytes - first);
  advance(channel, &channel->read, bytes, &channel->ours->read, &channel->theirs->bell_at_read);

  const uint64_t now_ns = dyn_now_ns();
  channel->brisk = now_ns < channel->heard_ns + SPIN_NS;
  channel->heard_ns = now_ns;
  return true;
}

bool dyn_channel_should_spin(const dyn_channel* channel, uint64_t now_ns) {
  return channel->brisk && now_ns < channel->heard_ns + SPIN_NS;
}

bool dyn_channel_arm(dyn_channel* channel) {
  return store_then_load(&channel->ours->bell_at_written, channel->read, &channel->theirs->written) == channel->read;
}

size_t dyn_channel_read_packet(dyn_channel* channel, void* packet, size_t capacity) {
  const ssize_t bytes = recv(channel->socket, packet, capacity, MSG_DONTWAIT);
  if (bytes > 0) return (size_t)bytes;
  if (bytes == 0 || errno != EAGAIN) channel->hung_up = true;
  return 0;
}

void dyn_channel_write_packet(const dyn_channel* channel, const void* packet, size_t bytes) {
  send(channel->socket, packet, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
}
