# Every hook that hookwire knows. The names of hooks and fields are those of Hermes, for every host, so that one plugin
# serves all hosts.
#
# To add a hook, add an entry under `hooks`. The crate comment in src/lib.rs lists the remaining steps. An operator can
# add hooks in the same form, in the `hooks` section of hookwire.yaml.
#
# Every key of an entry is optional. A hook with neither `veto` nor `transform` can only be observed or tracked.
#
#   veto         what a guard may say besides allow: block, ask
#   transform    what a transform may do: replace `field` with an `object` or a `text`, or add `context`
#   field        the payload field that is judged or transformed; list it under `content` too
#   fail_closed  a failed guard blocks, unless its subscription says otherwise
#   explicit_veto  a plugin with `role: decide` is no guard here; one that is given `veto` fails closed
#   tool         events name a tool, so subscriptions may filter by `tools`
#   by_name      a subscription to "*" leaves this hook out, so a plugin must name it
#   budget_ms    the default time for a whole decision, if it is not 5000 ms
#   metadata     fields that hold no content (no text of a user, a model or a tool), besides `common_metadata`
#   content      the other known fields

common_metadata:
  [session_id, task_id, turn_id, api_request_id, tool_call_id, parent_session_id, tool_name, model, platform,
   telemetry_schema_version, middleware_schema_version, host_event, host_tool_name]

# The type of each field, on whichever hook it appears. `scripts/generate` makes the SDKs' payload types of these.
#
# `texts` is a list of strings, and a name with a capital letter is one of the `records`. A field is `any` if its type
# varies: `result` and `user_message` are strings unless they hold images, and `error` is a string or an object.
types:
  text:
    [session_id, task_id, turn_id, api_request_id, tool_call_id, parent_session_id, tool_name, model, platform,
     telemetry_schema_version, middleware_schema_version, host_event, host_tool_name, cwd, first_cwd, sender_id,
     agent_home, status, error_type, error_message, env_type, command, output, traceparent, session_source,
     response_text, assistant_response, final_response, text, provider, api_mode, base_url, finish_reason,
     response_model, reason, turn_exit_reason, old_session_id, new_session_id, parent_turn_id, parent_subagent_id,
     child_session_id, child_subagent_id, child_role, child_goal, child_status, child_summary, pattern_key, surface,
     description, session_key, choice, decided_by, profile_name, board, assignee, summary, language, file_path, prompt,
     kind, delta, final_text, aux_task, request_id, outcome, invalidation_reason, alias_used, args_raw, action,
     skill_name, provenance, event_type, room_id, thread_id, member_id, workspace_path, exit_kind, retry_status, plugin,
     name, comment, detail]
  integer:
    [duration_ms, returncode, attempt, api_call_count, message_count, tool_count, approx_input_tokens,
     request_char_count, max_tokens, retry_count, assistant_content_chars, assistant_tool_call_count, status_code,
     max_retries, run_id, approx_tokens, context_length, num_messages, iteration, use_count, execution_generation, seq,
     worker_pid, exit_code, dropped, uncounted_gaps]
  number: [started_at, ended_at, api_duration, recovery_wait_s, seconds]
  boolean:
    [is_first_turn, failed, interrupted, coding, retryable, completed, finished, already_streamed, streaming, reused,
     reuse_after_patch, heartbeat_stale, dry_run]
  object:
    [args, original_args, request, original_request, response, assistant_message, event, options, classification,
     payload]
  list: [middleware_trace, conversation_history, request_messages]
  texts: [changed_paths, pattern_keys, changed_fields]
  any: [result, user_message, error, error_code, error_body, message_id, source, value, system_prompt]
  Usage: [usage]

records:
  Usage:
    about: The tokens of one request to a model.
    types:
      integer:
        [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, prompt_tokens,
         total_tokens, request_count]

hooks:
  pre_tool_call:
    veto: [block, ask]
    transform: object
    field: args
    fail_closed: true
    tool: true
    # The bridge adds `cwd`, `first_cwd`, `sender_id` and `platform`. Only a coding agent sends `agent_home`.
    content: [args, middleware_trace, cwd, first_cwd, sender_id, agent_home]
  post_tool_call:
    tool: true
    metadata: [duration_ms, status, error_type]
    content: [args, result, error_message, middleware_trace]
  transform_tool_result:
    transform: text
    field: result
    tool: true
    metadata: [duration_ms, status, error_type]
    content: [args, result, error_message]
  transform_terminal_output:
    transform: text
    field: output
    metadata: [returncode, env_type]
    content: [command, output]

  pre_llm_call:
    transform: context
    # The bridge adds `traceparent`, if a request has one. Only a coding agent sends `session_source`.
    metadata: [is_first_turn, traceparent, session_source]
    content: [user_message, conversation_history, sender_id]
  transform_llm_output:
    transform: text
    field: response_text
    content: [response_text]
  post_llm_call:
    metadata: [failed, interrupted]  # These two and `error` are on synthetic events only.
    content: [user_message, assistant_response, conversation_history, error]
  pre_verify:
    veto: [block]
    field: final_response
    metadata: [coding, attempt]
    content: [final_response, changed_paths]
  pre_gateway_dispatch:
    veto: [block]
    transform: text
    field: text
    budget_ms: 100
    content: [text, event]

  pre_api_request:
    metadata:
      [provider, api_mode, api_call_count, message_count, tool_count, approx_input_tokens, request_char_count,
       max_tokens, started_at, retry_count]
    content: [base_url, user_message, conversation_history, request_messages, request, middleware_trace]
  post_api_request:
    metadata:
      [provider, api_mode, api_call_count, api_duration, started_at, ended_at, finish_reason, response_model, usage,
       message_count, assistant_content_chars, assistant_tool_call_count]
    content: [base_url, response, assistant_message, sender_id]
  api_request_error:
    metadata:
      [provider, api_mode, api_call_count, api_duration, started_at, ended_at, status_code, retry_count, max_retries,
       retryable, reason, recovery_wait_s]
    content: [base_url, error, request]

  on_session_start: {}
  on_session_end:
    metadata: [completed, interrupted, failed, reason, turn_exit_reason]
  on_session_finalize:
    metadata: [reason, old_session_id, new_session_id]
  on_session_reset:
    metadata: [reason, old_session_id, new_session_id]
  subagent_start:
    metadata: [parent_turn_id, parent_subagent_id, child_session_id, child_subagent_id, child_role]
    content: [child_goal]
  subagent_stop:
    metadata: [parent_turn_id, child_session_id, child_role, child_status, duration_ms]
    content: [child_summary]

  pre_approval_request:
    metadata: [pattern_key, pattern_keys, surface]
    content: [command, description, session_key]
  post_approval_response:
    metadata: [pattern_key, pattern_keys, surface, choice, decided_by]
    content: [command, description, session_key]

  kanban_task_claimed:
    metadata: [profile_name, board, assignee, run_id]
  kanban_task_completed:
    metadata: [profile_name, board, assignee, run_id]
    content: [summary]
  kanban_task_blocked:
    metadata: [profile_name, board, assignee, run_id]
    content: [reason]

  # The host's middleware, which plugins see as hooks.
  tool_request:
    transform: object
    field: args
    tool: true
    by_name: true
    content: [args, original_args]
  llm_request:
    veto: [block, ask]
    explicit_veto: true
    transform: object
    field: request
    by_name: true
    metadata: [provider, api_mode, api_call_count]
    content: [base_url, request, original_request, sender_id]

  # Hooks that only versions of Hermes after 0.19.0 send.
  post_gateway_admission:
    veto: [block]
    field: text
    budget_ms: 100
    metadata: [message_id]
    content: [text, source, session_key]
  pre_transcription:
    transform: object
    field: options
    metadata: [provider, language, source]
    content: [options, file_path, prompt]
  transform_api_error_classification:
    transform: object
    field: classification
    metadata: [provider, status_code, error_type, error_code, approx_tokens, context_length, num_messages]
    content: [classification, error, error_message, error_body]

  on_stream_start:
    metadata: [iteration, provider, surface]
  on_stream_delta:
    by_name: true
    metadata: [iteration, provider, surface, kind]
    content: [delta]
  on_stream_end:
    metadata: [iteration, provider, surface, finished]
    content: [final_text, error]
  on_interim_message:
    metadata: [iteration, provider, surface, already_streamed]
    content: [text]

  pre_auxiliary_call:
    metadata:
      [aux_task, streaming, provider, api_mode, api_call_count, retry_count, started_at, message_count, tool_count,
       approx_input_tokens, request_char_count, max_tokens]
    content: [base_url, system_prompt, request_messages, request]
  post_auxiliary_call:
    metadata:
      [aux_task, streaming, provider, api_mode, api_call_count, retry_count, started_at, ended_at, api_duration,
       message_count, finish_reason, response_model, usage, assistant_content_chars, assistant_tool_call_count,
       error_type]
    content: [base_url, response, error, sender_id]

  on_human_input_request:
    metadata: [kind, request_id]
    content: [prompt, session_key]
  on_human_input_resolved:
    metadata: [kind, request_id, outcome]
    content: [prompt, session_key]
  agent_loop_stopped:
    metadata: [reason, invalidation_reason]
    content: [session_key]
  pre_command:
    metadata: [surface, command, alias_used]
    content: [args_raw, session_key]
  on_skill_lifecycle:
    metadata: [action, skill_name, provenance, use_count, reused, reuse_after_patch]
  gateway_platform_event:
    metadata: [event_type]
    content: [payload]
  on_room_member_activity:
    metadata: [room_id, thread_id, member_id, execution_generation, kind, seq]
    content: [payload]

  on_kanban_worker_spawned:
    metadata: [profile_name, board, assignee, run_id, worker_pid]
    content: [workspace_path]
  on_kanban_worker_exited:
    metadata: [profile_name, board, assignee, run_id, worker_pid, exit_kind, exit_code, outcome, retry_status]
  on_kanban_worker_stale_claim:
    metadata: [profile_name, board, assignee, run_id, worker_pid, heartbeat_stale, retry_status]
  on_kanban_task_updated:
    metadata: [profile_name, board, assignee, run_id, changed_fields]
  on_kanban_dispatch_tick:
    metadata: [profile_name, board, dry_run, outcome]
    content: [result]

  # No host sends this. The broker makes it of a plugin's callback `score`.
  on_score:
    metadata: [plugin, name, value]
    content: [comment]

  # Nor does any host send these. The broker makes them about the plugins of a profile.
  on_plugin_down:
    by_name: true
    metadata: [plugin]
    content: [detail]
  on_plugin_up:
    by_name: true
    metadata: [plugin]
  on_plugin_gap:
    by_name: true
    metadata: [plugin, dropped, uncounted_gaps]
  on_plugin_bypass:
    by_name: true
    metadata: [plugin, seconds]
    content: [reason]
