/* What the C tests share: two ends of a channel, and a stand-in for dynd that a test drives by hand. */
#ifndef DYN_TESTS_RIG_H
#define DYN_TESTS_RIG_H

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#include "capi/channel.h"

/* cmocka needs the headers above to come first. */
#include <cmocka.h>

enum { PATIENCE_MS = 60000 }; /* Only ends a hang. */

bool is_readable(int fd, int timeout_ms);

/* Descriptors, and mappings of rings, in this process. */
int count_resources(void);

/* Both ends see the rings at the same addresses, which lets TSan follow them. */
typedef struct channel_pair {
  dyn_channel a;
  dyn_channel b;
} channel_pair;

void open_pair(channel_pair* pair, uint32_t ring_bytes);
void close_pair(channel_pair* pair);

/* Puts a message of one part in the outbox. */
void write_one_part(dyn_channel* channel, uint32_t type, const void* data, size_t bytes);

/* These two sleep on the bell and never spin. They end the process if a wake-up is lost. */
dyn_reader await_message(dyn_channel* channel);
void await_sent(dyn_channel* channel);

enum { FAKE_RING_BYTES = 4096 };

/* Answers the hello on `socket` as dynd does, and takes the socket over. */
void fake_dynd_open(dyn_channel* channel, int socket);
void fake_dynd_close(dyn_channel* channel);

#endif /* DYN_TESTS_RIG_H */
