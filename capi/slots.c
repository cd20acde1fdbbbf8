#include "capi/slots.h"

#include <stdlib.h>

bool dyn_slots_reserve(dyn_slots* slots, uint32_t count) {
  const uint64_t needed = (uint64_t)slots->open + count;
  if (needed <= slots->capacity) return true;
  const uint64_t capacity = needed + slots->capacity;
  dyn_slot* table = capacity < UINT32_MAX ? reallocarray(slots->table, capacity, sizeof *table) : NULL;
  if (!table) return false;
  /* The free list ended at the old capacity, which is now the first new slot. */
  for (uint32_t slot = slots->capacity; slot < capacity; slot++) table[slot] = (dyn_slot){.next_free = slot + 1};
  slots->table = table;
  slots->capacity = (uint32_t)capacity;
  return true;
}

uint32_t dyn_slots_open(dyn_slots* slots, uint64_t tag) {
  const uint32_t slot = slots->first_free;
  slots->first_free = slots->table[slot].next_free;
  slots->table[slot] = (dyn_slot){.tag = tag, .open = true};
  slots->open++;
  return slot;
}

void dyn_slots_close(dyn_slots* slots, uint32_t slot) {
  slots->table[slot] = (dyn_slot){.next_free = slots->first_free};
  slots->first_free = slot;
  slots->open--;
}

uint32_t dyn_slots_any(dyn_slots* slots) {
  while (!slots->table[slots->swept].open) slots->swept++;
  return slots->swept;
}
