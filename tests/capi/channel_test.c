/* The rings and their messages: order, bounds, bells, and peers that write nonsense. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/capi/rig.h"

enum { RING_BYTES = 256, STREAM_MESSAGES = 3000, MAX_BYTES = 3 * RING_BYTES };

static int set_up(void** state) {
  static channel_pair pair;
  open_pair(&pair, RING_BYTES);
  *state = &pair;
  return 0;
}

static int tear_down(void** state) {
  close_pair(*state);
  return 0;
}

static int count_bells(dyn_channel* channel) {
  int bells = 0;
  for (char bell; dyn_channel_read_packet(channel, &bell, sizeof bell) > 0;) bells++;
  return bells;
}

static void send_text(dyn_channel* channel, const char* text) {
  write_one_part(channel, 1, text, strlen(text));
  dyn_channel_send(channel);
}

/* The bytes of message `index` of a stream, whose lengths take every value up to three rings. */
static size_t make_content(uint32_t index, char* content) {
  const size_t bytes = index * 7 % MAX_BYTES;
  for (size_t i = 0; i < bytes; i++) content[i] = (char)(index + i * 13);
  return bytes;
}

static void* send_stream(void* channel) {
  for (uint32_t i = 0; i < STREAM_MESSAGES; i++) {
    char content[MAX_BYTES];
    write_one_part(channel, i, content, make_content(i, content));
    await_sent(channel);
  }
  return NULL;
}

static void a_stream_of_any_lengths_arrives_whole_and_in_order(void** state) {
  channel_pair* pair = *state;
  pthread_t sender;
  pthread_create(&sender, NULL, send_stream, &pair->a);
  for (uint32_t i = 0; i < STREAM_MESSAGES; i++) {
    char content[MAX_BYTES];
    dyn_reader message = await_message(&pair->b);
    const dyn_text part = dyn_read_part(&message);
    assert_int_equal(message.type, i);
    assert_int_equal(part.bytes, make_content(i, content));
    assert_memory_equal(part.data, content, part.bytes);
  }
  pthread_join(sender, NULL);
}

static void absent_and_empty_parts_differ(void** state) {
  channel_pair* pair = *state;
  dyn_writer writer = dyn_write_begin(&pair->a.outbox, 1);
  dyn_write_part(&writer, NULL, 0);
  dyn_write_part(&writer, "", 0);
  dyn_write_part(&writer, "a\0cd", 4);
  assert_true(dyn_write_end(&writer));
  dyn_channel_send(&pair->a);

  dyn_reader message = await_message(&pair->b);
  assert_null(dyn_read_part(&message).data);
  assert_string_equal(dyn_read_part(&message).data, "");
  assert_memory_equal(dyn_read_part(&message).data, "a\0cd", 5);
  assert_false(message.failed);
  dyn_read_part(&message);
  assert_true(message.failed);
}

static void a_part_of_the_wrong_size_fails_the_reader(void** state) {
  channel_pair* pair = *state;
  send_text(&pair->a, "abcde");
  dyn_reader as_words = await_message(&pair->b);
  dyn_reader as_struct = as_words;
  uint32_t value = 1;
  dyn_read_words(&as_words, &value);
  dyn_read_struct(&as_struct, &value, sizeof value);
  assert_true(as_words.failed && as_struct.failed);
  assert_int_equal(value, 0);
}

static void a_message_past_the_limit_leaves_the_outbox_as_it_was(void** state) {
  channel_pair* pair = *state;
  write_one_part(&pair->a, 1, "kept", 4);
  const size_t before = dyn_queue_bytes(&pair->a.outbox);
  dyn_writer writer = dyn_write_begin(&pair->a.outbox, 1);
  dyn_write_part(&writer, "", (size_t)DYN_WIRE_MAX_MESSAGE_BYTES + 1);
  assert_false(dyn_write_end(&writer));
  assert_int_equal(dyn_queue_bytes(&pair->a.outbox), before);
}

static void half_a_message_is_never_delivered(void** state) {
  channel_pair* pair = *state;
  static const char content[MAX_BYTES];
  write_one_part(&pair->a, 1, content, sizeof content);
  dyn_channel_send(&pair->a);
  shutdown(pair->a.socket, SHUT_RDWR);
  assert_true(dyn_channel_receive(&pair->b));
  count_bells(&pair->b);
  assert_true(pair->b.hung_up);
  assert_false(dyn_channel_has_message(&pair->b));
}

static void what_was_received_is_safe_from_the_sender(void** state) {
  channel_pair* pair = *state;
  send_text(&pair->a, "checked");
  dyn_reader message = await_message(&pair->b);
  memset(pair->a.ours + 1, 0xff, RING_BYTES);
  assert_string_equal(dyn_read_part(&message).data, "checked");
}

static void the_bell_rings_once_for_each_request_for_it(void** state) {
  channel_pair* pair = *state;
  for (int round = 0; round < 3; round++) {
    assert_true(dyn_channel_arm(&pair->b));
    for (int i = 0; i < 3; i++) send_text(&pair->a, "x");
    assert_int_equal(count_bells(&pair->b), 1);
    assert_false(dyn_channel_arm(&pair->b));
    for (int i = 0; i < 3; i++) await_message(&pair->b);

    send_text(&pair->a, "unasked");
    assert_int_equal(count_bells(&pair->b), 0);
    await_message(&pair->b);
  }
  assert_int_equal(count_bells(&pair->a), 0);
}

static void a_full_ring_rings_the_sender_when_there_is_room(void** state) {
  channel_pair* pair = *state;
  static const char content[RING_BYTES];
  write_one_part(&pair->a, 1, content, sizeof content);
  assert_true(dyn_channel_send(&pair->a));
  assert_false(dyn_channel_send(&pair->a));
  assert_int_equal(count_bells(&pair->a), 0);
  dyn_channel_receive(&pair->b);
  assert_int_equal(count_bells(&pair->a), 1);
  assert_true(dyn_channel_send(&pair->a));
}

static void a_peer_that_ignores_its_bell_cannot_block_us(void** state) {
  channel_pair* pair = *state;
  for (int i = 0; i < 10000; i++) {
    dyn_channel_arm(&pair->b);
    send_text(&pair->a, "x");
    assert_true(dyn_channel_receive(&pair->b));
    await_message(&pair->b);
  }
}

static void there_is_no_spinning_after_a_long_wait(void** state) {
  channel_pair* pair = *state;
  send_text(&pair->a, "the first in a long time");
  await_message(&pair->b);
  assert_false(dyn_channel_should_spin(&pair->b, pair->b.heard_ns));
  pair->b.brisk = true;
  assert_true(dyn_channel_should_spin(&pair->b, pair->b.heard_ns));
  assert_false(dyn_channel_should_spin(&pair->b, pair->b.heard_ns + 1000000));
}

static void a_write_index_outside_the_ring_is_a_fault(void** state) {
  channel_pair* pair = *state;
  pair->a.ours->written = RING_BYTES + 1;
  assert_false(dyn_channel_receive(&pair->b));
  assert_non_null(pair->b.fault);
}

static void a_read_index_past_what_was_written_is_a_fault(void** state) {
  channel_pair* pair = *state;
  pair->b.ours->read = 1;
  send_text(&pair->a, "x");
  assert_non_null(pair->a.fault);
  assert_int_equal(pair->a.ours->written, 0);
}

static void a_message_past_the_receivers_limit_is_a_fault(void** state) {
  channel_pair* pair = *state;
  pair->b.max_message_bytes = 8;
  send_text(&pair->a, "four");
  dyn_channel_receive(&pair->b);
  assert_false(dyn_channel_has_message(&pair->b));
  assert_non_null(pair->b.fault);
}

/* Mostly small numbers, which pass the first checks. */
static void noise_gives_parts_inside_their_message_or_a_failure(void** state) {
  (void)state;
  unsigned seed = 1;
  int parts = 0;
  for (int round = 0; round < 2000; round++) {
    channel_pair pair;
    open_pair(&pair, RING_BYTES);
    uint32_t* words = (uint32_t*)(pair.a.ours + 1);
    for (int i = 0; i < RING_BYTES / 4; i++)
      words[i] = rand_r(&seed) % 8 ? rand_r(&seed) % 12 * 4 : -(rand_r(&seed) % 8);
    pair.a.ours->written = rand_r(&seed) % (RING_BYTES + 8);
    dyn_channel_receive(&pair.b);
    for (dyn_reader message; dyn_channel_next(&pair.b, &message);) {
      assert_true(message.end <= pair.b.inbox.data + pair.b.inbox.end);
      while (!message.failed) {
        const dyn_text part = dyn_read_part(&message);
        if (!part.data) continue;
        assert_true(part.data + part.bytes < message.end && part.data[part.bytes] == '\0');
        parts++;
      }
    }
    close_pair(&pair);
  }
  assert_true(parts > 100);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_stream_of_any_lengths_arrives_whole_and_in_order),
      TEST(absent_and_empty_parts_differ),
      TEST(a_part_of_the_wrong_size_fails_the_reader),
      TEST(a_message_past_the_limit_leaves_the_outbox_as_it_was),
      TEST(half_a_message_is_never_delivered),
      TEST(what_was_received_is_safe_from_the_sender),
      TEST(the_bell_rings_once_for_each_request_for_it),
      TEST(a_full_ring_rings_the_sender_when_there_is_room),
      TEST(a_peer_that_ignores_its_bell_cannot_block_us),
      TEST(there_is_no_spinning_after_a_long_wait),
      TEST(a_write_index_outside_the_ring_is_a_fault),
      TEST(a_read_index_past_what_was_written_is_a_fault),
      TEST(a_message_past_the_receivers_limit_is_a_fault),
      TEST(noise_gives_parts_inside_their_message_or_a_failure),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
