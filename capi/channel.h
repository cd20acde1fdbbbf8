/* One end of a pair of shared-memory rings: the same code in a client, in dynd and in a worker.
 *
 * Messages are written to a private outbox and read from a private inbox, and the rings only move bytes between the
 * two. So nothing is parsed in memory that the peer can change, and a message may be longer than the ring.
 * No call here waits, and the peer is trusted with nothing. One thread at a time may use a channel. */
#ifndef DYN_CHANNEL_H
#define DYN_CHANNEL_H

#include "capi/message.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dyn_channel {
  int socket;
  uint32_t ring_bytes;
  uint32_t max_message_bytes; /* A longer one from the peer is a fault. */
  dyn_wire_half* ours;
  const dyn_wire_half* theirs;
  uint64_t written; /* The true values of our indices. Those in `ours` are copies, for the peer. */
  uint64_t read;
  dyn_queue outbox;
  dyn_queue inbox;
  uint64_t heard_ns; /* When bytes last arrived, */
  bool brisk;        /* and whether spinning would have caught them. */
  bool hung_up;      /* What the peer had published can still be received. */
  const char* fault; /* Why the channel is beyond use, or NULL. */
} dyn_channel;

/* CLOCK_MONOTONIC */
uint64_t dyn_now_ns(void);

/* The size of the memory that each end writes. */
static inline size_t dyn_half_bytes(uint32_t ring_bytes) { return sizeof(dyn_wire_half) + ring_bytes; }

/* The socket and both halves, which start as zeros, stay the caller's. */
void dyn_channel_init(dyn_channel* channel, int socket, void* ours, const void* theirs, uint32_t ring_bytes);
void dyn_channel_free(dyn_channel* channel);

/* Publishes as much of the outbox as fits. If some is left, the bell rings when there is room. True if any went. */
bool dyn_channel_send(dyn_channel* channel);

/* Unless a whole message is waiting, moves what the peer has published to the inbox, which ends the life of earlier
 * messages. True if any came. */
bool dyn_channel_receive(dyn_channel* channel);

bool dyn_channel_has_message(dyn_channel* channel);

/* Takes the inbox's next message, if it is whole. */
bool dyn_channel_next(dyn_channel* channel, dyn_reader* message);

/* Whether to look again rather than sleep: only for microseconds, and only if that would have paid the last time. */
bool dyn_channel_should_spin(const dyn_channel* channel, uint64_t now_ns);

/* Asks for the bell when more is published. False if more already has been, so that the caller must not sleep. */
bool dyn_channel_arm(dyn_channel* channel);

/* Takes one packet off the socket and returns its size: 0 if there is none, or the peer has hung up.
 * A bell may have meant room, so send before sleeping again. */
size_t dyn_channel_read_packet(dyn_channel* channel, void* packet, size_t capacity);

/* Sends a packet if the socket has room. If it has none, the peer has packets to wake it already. */
void dyn_channel_write_packet(const dyn_channel* channel, const void* packet, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* DYN_CHANNEL_H */
