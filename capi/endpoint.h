/* A channel to dynd that can wait: what a client and a worker have in common. */
#ifndef DYN_ENDPOINT_H
#define DYN_ENDPOINT_H

#include <pthread.h>

#include "capi/channel.h"

/* Shakes hands over `socket`, which stays the caller's, and maps the rings. */
dyn_status dyn_endpoint_open(dyn_channel* channel, int socket);

/* Also takes a zeroed channel that was never opened. */
void dyn_endpoint_close(dyn_channel* channel);

/* DYN_OK, or DYN_DISCONNECTED once dynd is known to have gone. */
dyn_status dyn_endpoint_status(const dyn_channel* channel);

typedef enum dyn_goal {
  DYN_GOAL_MESSAGE, /* The inbox has a whole message. */
  DYN_GOAL_SENT     /* The outbox is empty. This leaves the inbox alone. */
} dyn_goal;

/* Keeps the rings moving until the goal is met (1), the time is up (0) or something fails (a status). After a 0 the
 * socket becomes readable when there is more to do. `lock`, if not NULL, is held and is released while waiting. */
int32_t dyn_endpoint_wait(dyn_channel* channel, dyn_goal goal, int64_t timeout_ns, pthread_mutex_t* lock);

#endif /* DYN_ENDPOINT_H */
