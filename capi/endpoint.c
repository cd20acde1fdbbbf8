#include "capi/endpoint.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capi/handshake.h"
#include "capi/status.h"

#define NEVER UINT64_MAX

dyn_status dyn_endpoint_open(dyn_channel* channel, int socket) {
  dyn_halves halves;
  dyn_status status = dyn_handshake_ask(socket, &halves);
  if (status != DYN_OK) return status;

  const size_t bytes = dyn_half_bytes(halves.ring_bytes);
  void* theirs = mmap(NULL, bytes, PROT_READ, MAP_SHARED, halves.dynd, 0);
  void* ours = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, halves.peer, 0);
  if (theirs != MAP_FAILED && ours != MAP_FAILED) {
    dyn_channel_init(channel, socket, ours, theirs, halves.ring_bytes);
  } else {
    status = dyn_fail(DYN_SYSTEM, "cannot map the rings: %m");
    if (theirs != MAP_FAILED) munmap(theirs, bytes);
    if (ours != MAP_FAILED) munmap(ours, bytes);
  }
  close(halves.dynd);
  close(halves.peer);
  return status;
}

void dyn_endpoint_close(dyn_channel* channel) {
  if (!channel->ours) return;
  munmap(channel->ours, dyn_half_bytes(channel->ring_bytes));
  munmap((void*)channel->theirs, dyn_half_bytes(channel->ring_bytes));
  dyn_channel_free(channel);
}

dyn_status dyn_endpoint_status(const dyn_channel* channel) {
  if (channel->fault) return dyn_fail(DYN_DISCONNECTED, "the connection to dynd broke: %s", channel->fault);
  if (channel->hung_up) return dyn_fail(DYN_DISCONNECTED, "dynd stopped, or ended this connection");
  return DYN_OK;
}

static bool work_towards(dyn_channel* channel, dyn_goal goal) {
  dyn_channel_send(channel);
  if (goal == DYN_GOAL_SENT) return dyn_queue_bytes(&channel->outbox) == 0;
  dyn_channel_receive(channel);
  return dyn_channel_has_message(channel);
}

/* Clears old bells and asks for a new one. False if there is something to do after all. */
static bool prepare_to_sleep(dyn_channel* channel, dyn_goal goal) {
  char bell;
  while (dyn_channel_read_packet(channel, &bell, sizeof bell) > 0) {
  }
  if (channel->hung_up || dyn_channel_send(channel) || channel->fault) return false;
  return goal == DYN_GOAL_SENT || dyn_channel_arm(channel);
}

static dyn_status sleep_on(int socket, uint64_t timeout_ns) {
  struct pollfd readable = {.fd = socket, .events = POLLIN};
  const struct timespec timeout = {(time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000)};
  if (ppoll(&readable, 1, timeout_ns == NEVER ? NULL : &timeout, NULL) >= 0) return DYN_OK;
  return dyn_fail(errno == EINTR ? DYN_INTERRUPTED : DYN_SYSTEM, "cannot wait for dynd: %m");
}

int32_t dyn_endpoint_wait(dyn_channel* channel, dyn_goal goal, int64_t timeout_ns, pthread_mutex_t* lock) {
  if (work_towards(channel, goal)) return 1;
  const uint64_t deadline_ns = timeout_ns < 0 ? NEVER : dyn_now_ns() + (uint64_t)timeout_ns;
  do {
    dyn_status status = dyn_endpoint_status(channel);
    if (status != DYN_OK) return status;
    const uint64_t now_ns = dyn_now_ns();
    const bool spin = now_ns < deadline_ns && dyn_channel_should_spin(channel, now_ns);
    if (!spin && !prepare_to_sleep(channel, goal)) continue;
    if (now_ns >= deadline_ns) return 0;

    if (lock) pthread_mutex_unlock(lock);
    if (spin) {
      sched_yield(); /* The peer may be waiting for this very core. */
    } else {
      status = sleep_on(channel->socket, deadline_ns == NEVER ? NEVER : deadline_ns - now_ns);
    }
    if (lock) pthread_mutex_lock(lock);
    if (status != DYN_OK) return status;
  } while (!work_towards(channel, goal));
  return 1;
}
