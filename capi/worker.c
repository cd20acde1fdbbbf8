/* dyn_worker.h, over the same channel as a client's. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capi/endpoint.h"
#include "capi/status.h"
#include "dyn_worker.h"

enum { JOBS_PER_TAKE = 4096 };

struct dyn_worker {
  dyn_channel channel;
  dyn_job jobs[JOBS_PER_TAKE]; /* Of the latest take. They point into the inbox. */
};

dyn_status dyn_worker_attach(int32_t socket_fd, dyn_worker** result) {
  dyn_worker* worker = calloc(1, sizeof *worker);
  const dyn_status status = worker ? dyn_endpoint_open(&worker->channel, socket_fd) : dyn_out_of_memory();
  if (status != DYN_OK) {
    close(socket_fd);
    free(worker);
    worker = NULL;
  }
  *result = worker;
  return status;
}

void dyn_worker_close(dyn_worker* worker) {
  if (!worker) return;
  close(worker->channel.socket);
  dyn_endpoint_close(&worker->channel);
  free(worker);
}

static dyn_status send_all(dyn_worker* worker) {
  int32_t status;
  do {
    status = dyn_endpoint_wait(&worker->channel, DYN_GOAL_SENT, DYN_FOREVER, NULL);
  } while (status == DYN_INTERRUPTED);
  return status > 0 ? DYN_OK : status;
}

static dyn_status end_and_send(dyn_worker* worker, dyn_writer* writer) {
  return dyn_write_end(writer) ? send_all(worker) : dyn_out_of_memory();
}

dyn_status dyn_worker_ready(dyn_worker* worker, const dyn_worker_info* info) {
  const dyn_wire_ready wire = {.capabilities = info->capabilities,
                               .vocabulary = info->vocabulary,
                               .context_tokens = info->context_tokens,
                               .kv_blocks_total = info->kv_blocks_total,
                               .block_tokens = info->block_tokens};
  dyn_writer writer = dyn_write_begin(&worker->channel.outbox, DYN_WIRE_READY);
  dyn_write_part(&writer, &wire, sizeof wire);
  dyn_write_part(&writer, info->device.data, info->device.bytes);
  dyn_write_part(&writer, info->detail.data, info->detail.bytes);
  return end_and_send(worker, &writer);
}

dyn_status dyn_worker_refuse(dyn_worker* worker, dyn_text reason) {
  dyn_writer writer = dyn_write_begin(&worker->channel.outbox, DYN_WIRE_REFUSAL);
  dyn_write_part(&writer, reason.data, reason.bytes);
  return end_and_send(worker, &writer);
}

static bool read_job(dyn_reader* message, dyn_job* job) {
  dyn_wire_job wire;
  dyn_read_struct(message, &wire, sizeof wire);
  *job = (dyn_job){.size = sizeof *job,
                   .kind = wire.kind,
                   .id = wire.id,
                   .rank = wire.rank,
                   .prompt_tokens = wire.prompt_tokens,
                   .max_tokens = wire.max_tokens,
                   .flags = wire.flags,
                   .temperature = wire.temperature,
                   .top_p = wire.top_p,
                   .top_k = wire.top_k,
                   .seed = wire.seed};
  memcpy(job->cache_key, wire.cache_key, sizeof job->cache_key);
  job->tokens = dyn_read_words(message, &job->token_count);
  job->stop_tokens = dyn_read_words(message, &job->stop_token_count);
  return message->type == DYN_WIRE_JOB && !message->failed;
}

int32_t dyn_worker_take(dyn_worker* worker, const dyn_job** jobs, uint32_t capacity, int64_t timeout_ns) {
  const int32_t status = dyn_endpoint_wait(&worker->channel, DYN_GOAL_MESSAGE, timeout_ns, NULL);
  if (status <= 0) return status;
  if (capacity > JOBS_PER_TAKE) capacity = JOBS_PER_TAKE;
  uint32_t count = 0;
  for (dyn_reader message; count < capacity && dyn_channel_next(&worker->channel, &message); count++) {
    if (!read_job(&message, &worker->jobs[count])) {
      worker->channel.fault = "a job is malformed";
      return dyn_endpoint_status(&worker->channel);
    }
    jobs[count] = &worker->jobs[count];
  }
  return (int32_t)count;
}

dyn_status dyn_worker_emit(dyn_worker* worker, const dyn_output* output) {
  const dyn_wire_output wire = {.id = output->id,
                                .cached_tokens = output->cached_tokens,
                                .kind = (uint16_t)output->kind,
                                .finish = (uint16_t)output->finish};
  dyn_writer writer = dyn_write_begin(&worker->channel.outbox, DYN_WIRE_OUTPUT);
  dyn_write_part(&writer, &wire, sizeof wire);
  dyn_write_part(&writer, output->tokens, output->token_count * sizeof(int32_t));
  dyn_write_part(&writer, output->logprobs, output->token_count * sizeof(float));
  dyn_write_part(&writer, output->error.data, output->error.bytes);
  if (!dyn_write_end(&writer)) return dyn_out_of_memory();
  return dyn_queue_bytes(&worker->channel.outbox) < worker->channel.ring_bytes ? DYN_OK : send_all(worker);
}

dyn_status dyn_worker_flush(dyn_worker* worker, const dyn_worker_load* load) {
  dyn_writer writer = dyn_write_begin(&worker->channel.outbox, DYN_WIRE_LOAD);
  dyn_write_part(&writer, load, sizeof *load);
  return end_and_send(worker, &writer);
}
