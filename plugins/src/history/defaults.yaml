# Hermes sends the whole conversation with each model request. The hooks that are named here leave it out, so that it is
# neither sent nor stored again and again: the other events have each of its messages once.
capture: redacted
delivery: durable
originals: arguments
hooks:
  "*": observe
  tool_request: observe
  on_plugin_down: observe
  on_plugin_up: observe
  on_plugin_bypass: observe
  pre_llm_call:
    role: observe
    fields: [session_id, task_id, turn_id, parent_session_id, model, platform, is_first_turn, session_source, traceparent,
             user_message, sender_id]
  post_llm_call:
    role: observe
    fields: [session_id, task_id, turn_id, model, platform, failed, interrupted, user_message, assistant_response, error]
  llm_request:
    role: observe
    fields: [session_id, task_id, turn_id, api_request_id, model, platform, provider, api_mode, api_call_count, base_url,
             sender_id]
  pre_api_request:
    role: observe
    fields: [session_id, task_id, turn_id, api_request_id, model, platform, provider, api_mode, api_call_count, base_url,
             message_count, tool_count, approx_input_tokens, request_char_count, max_tokens, started_at, retry_count]
  api_request_error:
    role: observe
    fields: [session_id, task_id, turn_id, api_request_id, model, platform, provider, api_mode, api_call_count, base_url,
             api_duration, started_at, ended_at, status_code, retry_count, max_retries, retryable, reason,
             recovery_wait_s, error]
  pre_auxiliary_call:
    role: observe
    fields: [session_id, task_id, turn_id, api_request_id, model, platform, provider, api_mode, api_call_count, base_url,
             aux_task, streaming, retry_count, started_at, message_count, tool_count, approx_input_tokens,
             request_char_count, max_tokens]
