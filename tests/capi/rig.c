#include "tests/capi/rig.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "capi/endpoint.h"
#include "capi/handshake.h"

/* cmocka's assertions work only on the test's own thread. */
static void require(bool holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  abort();
}

bool is_readable(int fd, int timeout_ms) {
  struct pollfd readable = {.fd = fd, .events = POLLIN};
  return poll(&readable, 1, timeout_ms) == 1;
}

int count_resources(void) {
  int count = 0;
  DIR* fds = opendir("/proc/self/fd");
  while (readdir(fds)) count++;
  closedir(fds);
  FILE* maps = fopen("/proc/self/maps", "re");
  for (char line[512]; fgets(line, sizeof line, maps);) count += strstr(line, "memfd:half") != NULL;
  fclose(maps);
  return count;
}

static void* create_half(uint32_t ring_bytes, int* fd) {
  *fd = memfd_create("half", MFD_CLOEXEC);
  require(ftruncate(*fd, (off_t)dyn_half_bytes(ring_bytes)) == 0, "cannot create a ring");
  return mmap(NULL, dyn_half_bytes(ring_bytes), PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
}

static dyn_halves create_rings(dyn_channel* channel, int socket, uint32_t ring_bytes) {
  dyn_halves halves = {.ring_bytes = ring_bytes};
  void* ours = create_half(ring_bytes, &halves.dynd);
  dyn_channel_init(channel, socket, ours, create_half(ring_bytes, &halves.peer), ring_bytes);
  return halves;
}

void open_pair(channel_pair* pair, uint32_t ring_bytes) {
  int ends[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
  const dyn_halves halves = create_rings(&pair->a, ends[0], ring_bytes);
  close(halves.dynd);
  close(halves.peer);
  dyn_channel_init(&pair->b, ends[1], (void*)pair->a.theirs, pair->a.ours, ring_bytes);
}

void close_pair(channel_pair* pair) {
  close(pair->b.socket);
  dyn_channel_free(&pair->b);
  fake_dynd_close(&pair->a);
}

void write_one_part(dyn_channel* channel, uint32_t type, const void* data, size_t bytes) {
  dyn_writer writer = dyn_write_begin(&channel->outbox, type);
  dyn_write_part(&writer, data, bytes);
  require(dyn_write_end(&writer), "cannot write a message");
}

static void sleep_on_bell(dyn_channel* channel) {
  require(!channel->fault && !channel->hung_up, "the channel has ended");
  require(is_readable(channel->socket, PATIENCE_MS), "a wake-up was lost");
  char bell;
  dyn_channel_read_packet(channel, &bell, sizeof bell);
}

dyn_reader await_message(dyn_channel* channel) {
  dyn_reader message;
  while (!dyn_channel_next(channel, &message)) {
    dyn_channel_send(channel);
    if (!dyn_channel_receive(channel) && dyn_channel_arm(channel)) sleep_on_bell(channel);
  }
  return message;
}

void await_sent(dyn_channel* channel) {
  for (dyn_channel_send(channel); dyn_queue_bytes(&channel->outbox) > 0; dyn_channel_send(channel)) {
    sleep_on_bell(channel);
  }
}

void fake_dynd_open(dyn_channel* channel, int socket) {
  require(is_readable(socket, PATIENCE_MS) && dyn_handshake_hear(socket) == DYN_OK, "there was no hello");
  const dyn_halves halves = create_rings(channel, socket, FAKE_RING_BYTES);
  require(dyn_handshake_accept(socket, &halves) == DYN_OK, "cannot welcome the peer");
  close(halves.dynd);
  close(halves.peer);
}

void fake_dynd_close(dyn_channel* channel) {
  if (!channel->ours) return;
  close(channel->socket);
  dyn_endpoint_close(channel);
  channel->ours = NULL;
}
