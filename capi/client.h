/* What a dyn_client is made of. connect.c gives it life, submit.c writes to it and poll.c reads from it. */
#ifndef DYN_CLIENT_H
#define DYN_CLIENT_H

#include "capi/endpoint.h"
#include "capi/slots.h"

enum { DYN_EVENTS_PER_POLL = 256 };

struct dyn_client {
  dyn_client* next; /* in the list of the process's clients */
  dyn_client* previous;
  int socket; /* -1 in a forked child */

  pthread_mutex_t lock; /* Guards the rest, and is never held while waiting. */
  dyn_channel channel;
  dyn_slots slots;
  uint64_t submitted;

  dyn_event events[DYN_EVENTS_PER_POLL]; /* Of the latest poll. They point into the inbox. */
  dyn_result results[DYN_EVENTS_PER_POLL];
  char farewell[128]; /* The error of requests that were open when dynd went away. */
};

#endif /* DYN_CLIENT_H */
