# The fields are those that `when` can read, and those that say what went wrong. Results and conversations stay out.
capture: redacted
delivery: durable
inherit:
  [HTTPS_PROXY, https_proxy, HTTP_PROXY, http_proxy, ALL_PROXY, all_proxy, NO_PROXY, no_proxy, SSL_CERT_FILE, SSL_CERT_DIR]
fields:
  [args, cwd, first_cwd, sender_id, platform, event, model, provider, text, command, description, choice, status,
   error_type, error_message, error, status_code, reason, failed, interrupted, completed, plugin, detail, seconds, dropped,
   uncounted_gaps]
hooks:
  "*": observe
  tool_request: observe
  llm_request: observe
  on_plugin_down: observe
  on_plugin_up: observe
  on_plugin_gap: observe
  on_plugin_bypass: observe
