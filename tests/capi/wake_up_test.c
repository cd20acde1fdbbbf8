/* Hunts for lost wake-ups, which TSan cannot see since it does not model fences. Each round, one thread asks for the
 * bell at the very moment that the other moves an index. Either the first must notice, or the bell must ring.
 * It needs two cores to find anything. */
#include <sched.h>
#include <stdlib.h>

#include "tests/capi/rig.h"

enum { RING_BYTES = 64, ROUNDS = 200000, MAX_SKEW = 256, SPINS_BEFORE_YIELD = 2000 };
static const uint64_t budget_ns = 4000000000; /* A busy machine gets fewer rounds. */

typedef struct race {
  channel_pair pair;
  void (*move)(channel_pair*); /* The other thread's part of a round. */
  _Alignas(128) int started;   /* The number of the round, or -1 for the end. */
  _Alignas(128) int finished;
} race;

static int await_change(const int* word, int from) {
  int now;
  for (int spins = 0; (now = __atomic_load_n(word, __ATOMIC_ACQUIRE)) == from; spins++) {
    if (spins > SPINS_BEFORE_YIELD) sched_yield();
  }
  return now;
}

static void skew(unsigned* seed) {
  for (volatile int left = rand_r(seed) % MAX_SKEW; left > 0; left--) {
  }
}

static void* run_mover(void* argument) {
  race* shared = argument;
  unsigned seed = 1;
  for (int round = 0; (round = await_change(&shared->started, round)) > 0;) {
    skew(&seed);
    shared->move(&shared->pair);
    __atomic_store_n(&shared->finished, round, __ATOMIC_RELEASE);
  }
  return NULL;
}

/* `try_to_sleep` returns whether its end, `a`, would now sleep. `reset` runs between rounds. */
static void run_race(void (*move)(channel_pair*), bool (*try_to_sleep)(channel_pair*), void (*reset)(channel_pair*)) {
  race shared = {.move = move};
  open_pair(&shared.pair, RING_BYTES);
  pthread_t mover;
  pthread_create(&mover, NULL, run_mover, &shared);
  unsigned seed = 2;
  int lost = 0;
  const uint64_t end_ns = dyn_now_ns() + budget_ns;
  for (int round = 1; round <= ROUNDS && dyn_now_ns() < end_ns; round++) {
    reset(&shared.pair);
    __atomic_store_n(&shared.started, round, __ATOMIC_RELEASE);
    skew(&seed);
    const bool sleeps = try_to_sleep(&shared.pair);
    await_change(&shared.finished, round - 1);
    char bell;
    const bool rang = dyn_channel_read_packet(&shared.pair.a, &bell, sizeof bell) > 0;
    lost += sleeps && !rang;
  }
  __atomic_store_n(&shared.started, -1, __ATOMIC_RELEASE);
  pthread_join(mover, NULL);
  close_pair(&shared.pair);
  assert_int_equal(lost, 0);
}

static void discard(dyn_channel* channel) {
  dyn_channel_receive(channel);
  for (dyn_reader message; dyn_channel_next(channel, &message);) {
  }
}

static void publish(channel_pair* pair) { dyn_channel_send(&pair->b); }
static bool wait_for_data(channel_pair* pair) { return dyn_channel_arm(&pair->a); }

static void prepare_message(channel_pair* pair) {
  discard(&pair->a);
  write_one_part(&pair->b, 1, "", 0);
}

static void a_reader_never_sleeps_through_a_message(void** state) {
  (void)state;
  run_race(publish, wait_for_data, prepare_message);
}

static void make_room(channel_pair* pair) { discard(&pair->b); }
static bool wait_for_room(channel_pair* pair) { return !dyn_channel_send(&pair->a); }

/* Leaves the ring exactly full, the bell not asked for, and one more message in the outbox. */
static void fill_ring(channel_pair* pair) {
  static const char filler[RING_BYTES - sizeof(dyn_wire_header) - 2 * sizeof(uint32_t)];
  dyn_channel_send(&pair->a);
  discard(&pair->b);
  write_one_part(&pair->a, 1, filler, sizeof filler);
  dyn_channel_send(&pair->a);
  write_one_part(&pair->a, 1, "", 0);
}

static void a_writer_never_sleeps_through_room(void** state) {
  (void)state;
  run_race(make_room, wait_for_room, fill_ring);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_reader_never_sleeps_through_a_message),
                                     cmocka_unit_test(a_writer_never_sleeps_through_room)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
