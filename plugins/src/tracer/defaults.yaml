# The tracer asks only for the fields that it reads. It observes the hooks that list no fields for their verdicts.
capture: redacted
fields: []
inherit:
  [HTTPS_PROXY, https_proxy, HTTP_PROXY, http_proxy, ALL_PROXY, all_proxy, NO_PROXY, no_proxy, HERMES_CA_BUNDLE,
   SSL_CERT_FILE, SSL_CERT_DIR, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, OTEL_SDK_DISABLED, LANGFUSE_TRACING_ENABLED]
hooks:
  pre_llm_call: {role: observe, fields: [user_message, model, platform, sender_id, task_id, traceparent]}
  post_llm_call: {role: observe, fields: [user_message, assistant_response, model, platform, failed, interrupted, error]}
  on_session_end: {role: observe, fields: [completed, interrupted, platform]}
  on_session_finalize: observe
  pre_api_request:
    role: observe
    fields:
      [request_messages: {first: 1, last: 12}, api_request_id, api_call_count, api_mode, base_url, provider, model,
       platform, max_tokens, started_at, task_id]
  post_api_request:
    role: observe
    fields:
      [assistant_message, usage, response_model, finish_reason, api_request_id, api_call_count, api_duration, provider,
       model, base_url, started_at, ended_at]
  api_request_error:
    role: observe
    fields: [error, status_code, reason, retry_count, api_request_id, api_call_count, provider, model, started_at, ended_at]
  pre_tool_call: {role: observe, fields: [args, api_request_id, task_id]}
  post_tool_call: {role: observe, fields: [args, result, status, error_type, error_message, duration_ms, api_request_id, task_id]}
  pre_approval_request: {role: observe, fields: [command, description, surface]}
  post_approval_response: {role: observe, fields: [choice, decided_by]}
  subagent_start: {role: observe, fields: [parent_turn_id, child_session_id, child_role]}
  subagent_stop: {role: observe, fields: [child_session_id]}
  on_score: {role: observe, fields: [plugin, name, value, comment]}
  pre_verify: observe
  tool_request: observe
  llm_request: observe
  transform_llm_output: observe
  transform_terminal_output: {role: observe, fields: [returncode, task_id]}
  transform_tool_result: observe
