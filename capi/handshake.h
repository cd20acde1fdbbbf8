/* The two packets that open a connection, from both sides. */
#ifndef DYN_HANDSHAKE_H
#define DYN_HANDSHAKE_H

#include "capi/protocol.h"
#include "dyn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The memfds of a connection. */
typedef struct dyn_halves {
  int dynd;
  int peer;
  uint32_t ring_bytes;
} dyn_halves;

/* A client's or a worker's side: says hello, and waits for the answer as long as the socket's own timeout allows.
 * The caller closes the descriptors. */
dyn_status dyn_handshake_ask(int socket, dyn_halves* halves);

/* dynd's side, none of which waits. Reads the hello, and refuses a peer of another version. */
dyn_status dyn_handshake_hear(int socket);
dyn_status dyn_handshake_accept(int socket, const dyn_halves* halves);
void dyn_handshake_refuse(int socket, dyn_status status, const char* reason);

#ifdef __cplusplus
}
#endif

#endif /* DYN_HANDSHAKE_H */
