#include "daemon/supervisor/status.h"

#include "daemon/base/json.h"

namespace dyn {

std::string status_json(const Supervisor& supervisor, std::string_view event_loop, size_t connections) {
  const WorkerInfo& model = supervisor.model();
  const dyn_worker_load& load = supervisor.worker().load();
  const Json worker = {{"id", 0},
                       {"pid", supervisor.worker().pid()},
                       {"role", "both"},
                       {"ready", supervisor.worker().ready()},
                       {"restarts", supervisor.restarts()},
                       {"device", model.device},
                       {"detail", model.detail},
                       {"block_tokens", model.block_tokens},
                       {"kv_blocks_total", model.kv_blocks_total},
                       {"kv_blocks_in_use", load.kv_blocks_in_use},
                       {"kv_blocks_cached", load.kv_blocks_cached},
                       {"running", load.running},
                       {"waiting", load.waiting},
                       {"steps", load.steps},
                       {"preemptions", load.preemptions}};
  const Json status = {{"model", supervisor.name()},
                       {"version", DYN_RELEASE},
                       {"pid", getpid()},
                       {"context_tokens", model.context_tokens},
                       {"vocabulary", model.vocabulary},
                       {"event_loop", event_loop},
                       {"connections", connections},
                       {"requests", supervisor.open_requests()},
                       {"workers", Json::array({worker})}};
  return status.dump(-1, ' ', false, Json::error_handler_t::replace);  // A folder's name may be any bytes.
}

}  // namespace dyn
