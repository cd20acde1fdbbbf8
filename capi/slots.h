/* The tags of a client's open requests, by slot. With them the library can end each request itself if dynd dies. */
#ifndef DYN_SLOTS_H
#define DYN_SLOTS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct dyn_slot {
  uint64_t tag;
  uint32_t next_free;
  bool open;
} dyn_slot;

/* All zeros is an empty table. */
typedef struct dyn_slots {
  dyn_slot* table;
  uint32_t capacity;
  uint32_t open;
  uint32_t first_free; /* `capacity` if none is */
  uint32_t swept;      /* No slot below this is open, once dyn_slots_any has been called. */
} dyn_slots;

/* Makes sure that `count` more can be opened. False if memory ran out. */
bool dyn_slots_reserve(dyn_slots* slots, uint32_t count);

uint32_t dyn_slots_open(dyn_slots* slots, uint64_t tag);
void dyn_slots_close(dyn_slots* slots, uint32_t slot);

static inline bool dyn_slots_is_open(const dyn_slots* slots, uint32_t slot) {
  return slot < slots->capacity && slots->table[slot].open;
}

/* Some open slot. There must be one, and none may be opened afterwards. */
uint32_t dyn_slots_any(dyn_slots* slots);

#endif /* DYN_SLOTS_H */
